//! Kafka headers as they are on the wire, so that they are copied without being decoded.

/// A record's Kafka headers, as names and values. Names need not be UTF-8, and values may be null.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Views the end of a Kafka record: the number of headers, and then the headers.
    #[inline]
    pub(crate) fn from_wire(counted: &'a [u8]) -> Self {
        let mut headers = Self(counted);
        headers.next_length();
        headers
    }

    /// Views bytes that came from [`Self::packed`].
    pub(crate) fn from_packed(packed: &'a [u8]) -> Self {
        Self(packed)
    }

    /// Each name and value, after its length.
    pub(crate) fn packed(self) -> &'a [u8] {
        self.0
    }

    /// A zigzag varint, which is negative for null.
    #[inline]
    fn next_length(&mut self) -> Option<i64> {
        let last = self.0.iter().take(10).position(|byte| byte & 0x80 == 0)?;
        let bytes = self.0.split_off(..=last)?;
        let zigzag = bytes.iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn next_part(&mut self) -> Option<Option<&'a [u8]>> {
        match usize::try_from(self.next_length()?) {
            Ok(length) => self.0.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.next_part()??, self.next_part()?))
    }
}

#[derive(Clone, Debug, Default)]
pub struct HeaderBuf(Vec<u8>);

impl HeaderBuf {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        for part in [Some(name), value] {
            let mut zigzag = part.map_or(1, |part| part.len() << 1);
            while zigzag >= 0x80 {
                self.0.push(zigzag as u8 | 0x80);
                zigzag >>= 7;
            }
            self.0.push(zigzag as u8);
            self.0.extend_from_slice(part.unwrap_or_default());
        }
    }

    pub fn view(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn headers_are_read_as_they_were_written(
            headers in vec((vec(any::<u8>(), 0..200), proptest::option::of(vec(any::<u8>(), 0..200))), 0..5),
        ) {
            let mut buffer = HeaderBuf::default();
            headers.iter().for_each(|(name, value)| buffer.push(name, value.as_deref()));
            prop_assert!(buffer.view().eq(headers.iter().map(|(name, value)| (&name[..], value.as_deref()))));
        }

        #[test]
        fn no_bytes_give_more_than_they_hold(bytes in vec(any::<u8>(), 0..60)) {
            let read: usize = Headers::from_wire(&bytes).map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len)).sum();
            prop_assert!(read <= bytes.len());
        }
    }
}
