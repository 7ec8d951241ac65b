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

pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    nesting: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, nesting: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.text[start..self.at]
    }

    /// Succeeds if only white space is left.
    pub fn finish(&mut self) -> Scan {
        if self.peek().is_ok() { Err(Malformed) } else { Ok(()) }
    }

    /// Moves to the next byte that is not white space, and returns it.
    #[inline(always)]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            let byte = *self.text.get(self.at).ok_or(Malformed)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Ok(byte);
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn accept(&mut self, byte: u8) -> bool {
        let found = self.text.get(self.at) == Some(&byte) || self.peek() == Ok(byte);
        if found {
            self.at += 1;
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
                let name = scanner.string()?;
                let start = scanner.at - name.bytes.len() - 2;
                scanner.expect(b':')?;
                member(scanner, Key { name, start })
            },
        )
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
            b'{' | b'[' => self.skip_container(),
            _ => self.literal().map(drop),
        }
    }

    fn skip_container(&mut self) -> Scan {
        if self.peek()? == b'{' { self.members(|scanner, _| scanner.skip()) } else { self.elements(Self::skip) }
    }

    /// Skips one value and returns its text.
    pub fn raw_value(&mut self) -> Scan<&'a [u8]> {
        self.peek()?;
        let start = self.at;
        self.skip()?;
        Ok(self.since(start))
    }

    #[inline(always)]
    pub fn string(&mut self) -> Scan<RawStr<'a>> {
        self.expect(b'"')?;
        let start = self.at;
        let mut end = next_special(self.text, start);
        let escaped = self.text.get(end) != Some(&b'"');
        if escaped {
            end = end_of_escaped_string(self.text, end)?;
        }
        self.at = end + 1;
        Ok(RawStr { bytes: &self.text[start..end], escaped })
    }

    /// Scans a number, `true`, `false` or `null`.
    #[inline]
    pub fn literal(&mut self) -> Scan<&'a [u8]> {
        self.peek()?;
        let rest = &self.text[self.at..];
        let length = match rest {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            _ => number_length(rest)?,
        };
        self.at += length;
        Ok(&rest[..length])
    }
}

#[inline]
fn number_length(text: &[u8]) -> Scan<usize> {
    let digits_end = |start: usize| {
        let count = text.iter().skip(start).take_while(|byte| byte.is_ascii_digit()).count();
        if count == 0 { Err(Malformed) } else { Ok(start + count) }
    };
    let mut at = usize::from(text.first() == Some(&b'-'));
    at = if text.get(at) == Some(&b'0') { at + 1 } else { digits_end(at)? };
    if text.get(at) == Some(&b'.') {
        at = digits_end(at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        at = digits_end(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}

/// The position of the next quote, backslash or control character, or the text's length.
#[inline(always)]
pub fn next_special(text: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = text.get(at..).and_then(<[u8]>::first_chunk) {
        let chunk = u8x16::from_array(*chunk);
        // Flipping this bit turns the quote into 0x20 and keeps control characters below it.
        let flipped = chunk ^ u8x16::splat(0x02);
        let special = flipped.min(u8x16::splat(0x20)).simd_eq(flipped) | chunk.simd_eq(u8x16::splat(b'\\'));
        let found = special.to_bitmask();
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 16;
    }
    while text.get(at).is_some_and(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}

fn end_of_escaped_string(text: &[u8], mut at: usize) -> Scan<usize> {
    loop {
        at += match text.get(at..).ok_or(Malformed)? {
            [b'"', ..] => return Ok(at),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            escape if code_unit(escape).is_some() => 6,
            _ => return Err(Malformed),
        };
        at = next_special(text, at);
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
        let (plain, rest) = text.split_at(next_special(text, 0));
        out.extend_from_slice(plain);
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
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a string can always be written to a Vec");
}

/// Appends a finite number, without a fraction where it has none.
#[inline]
pub fn write_number(out: &mut Vec<u8>, number: f64) {
    let whole = number as i64;
    if whole as f64 == number {
        write_integer(out, whole);
    } else {
        serde_json::to_writer(out, &number).expect("a number can always be written to a Vec");
    }
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, number: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The number that `text` spells in decimal. Unlike `str::parse`, it takes no `inf` or `nan`.
pub fn parse_number(text: &[u8]) -> Option<f64> {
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
