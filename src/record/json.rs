//! A JSON scanner that checks RFC 8259's grammar and hands out slices of the input; it builds nothing.
//!
//! It does not decode what it passes, so `1e400` and lone surrogates are as good as any other value.
//! Whether the bytes are UTF-8 is checked once per record, by the caller.

use wide::u8x16;

/// Deeper JSON counts as malformed, which bounds the stack.
pub const MAX_NESTING: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

pub type Scan<T = ()> = Result<T, Malformed>;

/// The inside of a JSON string, escapes and all.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawStr<'a> {
    pub bytes: &'a [u8],
    pub escaped: bool,
}

#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub name: RawStr<'a>,
    /// Position of the opening quote.
    pub start: usize,
}

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a [u8],
    rest: &'a [u8],
    nesting: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, rest: text, nesting: 0 }
    }

    pub fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.text[start..self.position()]
    }

    /// Succeeds if only white space is left.
    pub fn finish(&mut self) -> Scan {
        if self.peek().is_ok() { Err(Malformed) } else { Ok(()) }
    }

    /// Lends a copy to a function that is not inlined, so that the scanner itself can stay in registers.
    #[inline(always)]
    pub fn aside(&mut self, scan: impl FnOnce(&mut Self) -> Scan) -> Scan {
        let mut copy = *self;
        let scanned = scan(&mut copy);
        self.rest = copy.rest;
        scanned
    }

    /// Moves to the next byte that is not white space, and returns it.
    #[inline(always)]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            match self.rest {
                [byte, ..] if *byte > b' ' => return Ok(*byte),
                [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] => self.rest = rest,
                [control, ..] => return Ok(*control),
                [] => return Err(Malformed),
            }
        }
    }

    #[inline(always)]
    pub fn accept(&mut self, byte: u8) -> bool {
        let found = self.rest.first() == Some(&byte) || self.peek() == Ok(byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Scan {
        if self.accept(byte) { Ok(()) } else { Err(Malformed) }
    }

    /// Scans an object. `member` must consume the value that follows each key.
    #[inline(always)]
    pub fn members(&mut self, mut member: impl FnMut(&mut Self, Key<'a>) -> Scan) -> Scan {
        self.list(
            b'{',
            b'}',
            #[inline(always)]
            |scanner| {
                let key = scanner.key()?;
                member(scanner, key)
            },
        )
    }

    /// Scans a key and its colon.
    #[inline(always)]
    pub fn key(&mut self) -> Scan<Key<'a>> {
        let name = self.string()?;
        let start = self.position() - name.bytes.len() - 2;
        self.expect(b':')?;
        Ok(Key { name, start })
    }

    /// Scans an array. `element` must consume one value.
    #[inline(always)]
    pub fn elements(&mut self, element: impl FnMut(&mut Self) -> Scan) -> Scan {
        self.list(b'[', b']', element)
    }

    #[inline(always)]
    fn list(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Scan) -> Scan {
        self.expect(open)?;
        if self.nesting == MAX_NESTING {
            return Err(Malformed);
        }
        if self.accept(close) {
            return Ok(());
        }
        self.nesting += 1;
        loop {
            item(self)?;
            if !self.accept(b',') {
                self.nesting -= 1;
                return self.expect(close);
            }
        }
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Scan {
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'{' | b'[' => {
                self.rest = after_container(self.rest, self.nesting)?;
                Ok(())
            }
            _ => self.literal().map(drop),
        }
    }

    /// Skips one value and returns its text.
    pub fn raw_value(&mut self) -> Scan<&'a [u8]> {
        self.peek()?;
        let start = self.position();
        self.skip()?;
        Ok(self.since(start))
    }

    #[inline(always)]
    pub fn string(&mut self) -> Scan<RawStr<'a>> {
        self.expect(b'"')?;
        let inside = self.rest;
        let special = from_next_special(inside);
        if let [b'"', rest @ ..] = special {
            self.rest = rest;
            return Ok(RawStr::plain(&inside[..inside.len() - special.len()]));
        }
        self.rest = after_escaped_string(special)?;
        Ok(RawStr { bytes: &inside[..inside.len() - self.rest.len() - 1], escaped: true })
    }

    /// Scans a number, `true`, `false` or `null`.
    #[inline(always)]
    pub fn literal(&mut self) -> Scan<&'a [u8]> {
        self.peek()?;
        let literal = self.rest;
        self.rest = after_literal(literal)?;
        Ok(&literal[..literal.len() - self.rest.len()])
    }
}

/// The elements of a valid array.
pub fn elements(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut scanner = Scanner::new(&array[1..]);
    std::iter::from_fn(move || {
        scanner.accept(b',');
        scanner.raw_value().ok()
    })
}

/// The members of a valid object, each with its text from the key on.
pub fn members(object: &[u8]) -> impl Iterator<Item = (Key<'_>, &[u8])> {
    let mut scanner = Scanner::new(&object[1..]);
    std::iter::from_fn(move || {
        scanner.accept(b',');
        let key = scanner.key().ok()?;
        scanner.skip().ok()?;
        Some((key, scanner.since(key.start)))
    })
}

fn after_container(text: &[u8], nesting: usize) -> Scan<&[u8]> {
    let mut scanner = Scanner { nesting, ..Scanner::new(text) };
    if text.starts_with(b"{") {
        scanner.members(
            #[inline(always)]
            |scanner, _| scanner.skip(),
        )?;
    } else {
        scanner.elements(Scanner::skip)?;
    }
    Ok(scanner.rest)
}

fn after_literal(text: &[u8]) -> Scan<&[u8]> {
    let mut rest = match text {
        [b'1'..=b'9', ..] => after_digits(text)?,
        [b'0', rest @ ..] | [b'-', b'0', rest @ ..] => rest,
        [b'-', rest @ ..] => after_digits(rest)?,
        [b't', b'r', b'u', b'e', rest @ ..]
        | [b'n', b'u', b'l', b'l', rest @ ..]
        | [b'f', b'a', b'l', b's', b'e', rest @ ..] => {
            return Ok(rest);
        }
        _ => return Err(Malformed),
    };
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => after_digits(exponent),
        _ => Ok(rest),
    }
}

#[inline(always)]
fn after_digits(text: &[u8]) -> Scan<&[u8]> {
    let mut rest = text;
    while let [b'0'..=b'9', more @ ..] = rest {
        rest = more;
    }
    if rest.len() < text.len() { Ok(rest) } else { Err(Malformed) }
}

/// The text from its next quote, backslash or control character on.
#[inline(always)]
pub fn from_next_special(mut text: &[u8]) -> &[u8] {
    while let Some((chunk, rest)) = text.split_first_chunk() {
        let chunk = u8x16::from_array(*chunk);
        // Flipping this bit turns the quote into 0x20 and keeps control characters below it.
        let flipped = chunk ^ u8x16::splat(0x02);
        let special = flipped.min(u8x16::splat(0x20)).simd_eq(flipped) | chunk.simd_eq(u8x16::splat(b'\\'));
        let found = special.to_bitmask() as u16;
        if found != 0 {
            return &text[found.trailing_zeros() as usize..];
        }
        text = rest;
    }
    while let [b' ' | b'!' | b'#'..=b'[' | b']'..=u8::MAX, rest @ ..] = text {
        text = rest;
    }
    text
}

fn after_escaped_string(mut text: &[u8]) -> Scan<&[u8]> {
    loop {
        text = from_next_special(match text {
            [b'"', rest @ ..] => return Ok(rest),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            escape if code_unit(escape).is_some() => &escape[6..],
            _ => return Err(Malformed),
        });
    }
}

/// The value of a `\uXXXX` escape at the start of `text`.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

impl<'a> RawStr<'a> {
    pub fn plain(bytes: &'a [u8]) -> Self {
        Self { bytes, escaped: false }
    }

    /// The string's content, in `scratch` if it had to be unescaped. A lone surrogate becomes U+FFFD.
    #[inline]
    pub fn decode<'s>(self, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        if !self.escaped {
            return self.bytes;
        }
        scratch.clear();
        unescape(self.bytes, scratch);
        scratch
    }
}

fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    loop {
        let rest = from_next_special(text);
        out.extend_from_slice(&text[..text.len() - rest.len()]);
        let used = match rest {
            [] => return,
            [b'\\', b'u', ..] if let Some(unit) = code_unit(rest) => {
                let units = [Some(unit), code_unit(&rest[6..])].into_iter().flatten();
                let decoded = char::decode_utf16(units).next().and_then(Result::ok);
                let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                6 * character.len_utf16()
            }
            [b'\\', escape, ..] => {
                out.push(match escape {
                    b'b' => 0x08,
                    b'f' => 0x0c,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    other => *other,
                });
                2
            }
            [other, ..] => {
                out.push(*other);
                1
            }
        };
        text = &rest[used..];
    }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    // Most text needs no escape, which is quicker to see than to do.
    if from_next_special(text.as_bytes()).is_empty() {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        serde_json::to_writer(out, text).expect("a string can always be written to a Vec");
    }
}

/// Appends `text` as a JSON string, with U+FFFD in place of what is not UTF-8.
#[inline]
pub fn write_lossy_string(out: &mut Vec<u8>, text: &[u8]) {
    match simdutf8::basic::from_utf8(text) {
        Ok(text) => write_string(out, text),
        Err(_) => write_string(out, &String::from_utf8_lossy(text)),
    }
}

/// Appends a finite number, with a fraction or an exponent.
pub fn write_float(out: &mut Vec<u8>, number: f64) {
    serde_json::to_writer(out, &number).expect("a number can always be written to a Vec");
}

/// Appends a finite number, without a fraction where it has none.
#[inline]
pub fn write_number(out: &mut Vec<u8>, number: f64) {
    let whole = number as i64;
    if whole as f64 == number {
        write_integer(out, whole);
    } else {
        write_float(out, number);
    }
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, number: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The number that `text` spells in decimal. Unlike `str::parse`, it takes no `inf` or `nan`.
pub fn parse_number(text: &[u8]) -> Option<f64> {
    if (1..10).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some(text.iter().fold(0_u32, |number, digit| number * 10 + u32::from(digit - b'0')).into());
    }
    text.last().filter(|last| last.is_ascii_digit())?;
    str::from_utf8(text).ok()?.parse().ok()
}

/// Appends JSON as one line. A line break in valid JSON is always white space, so nothing is lost.
pub fn write_line(out: &mut Vec<u8>, mut json: &[u8]) {
    while let Some(end) = memchr::memchr2(b'\n', b'\r', json) {
        out.extend_from_slice(&json[..end]);
        json = json[end..].trim_ascii_start();
    }
    out.extend_from_slice(json);
    out.push(b'\n');
}

pub fn is_object(text: &[u8]) -> bool {
    let mut scanner = Scanner::new(text);
    scanner.peek() == Ok(b'{')
        && scanner.skip().and_then(|()| scanner.finish()).is_ok()
        && simdutf8::basic::from_utf8(text).is_ok()
}
