//! Kafka headers, packed into one run of bytes so that they are copied without being decoded.

const NULL_LENGTH: u32 = u32::MAX;

/// A record's Kafka headers, as names and values. Names need not be UTF-8, and values may be null.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Views bytes that came from [`Self::packed`].
    pub(crate) fn from_packed(packed: &'a [u8]) -> Self {
        Self(packed)
    }

    /// At least as long as the headers are on the wire.
    pub(crate) fn packed(self) -> &'a [u8] {
        self.0
    }

    fn next_part(&mut self) -> Option<Option<&'a [u8]>> {
        let (length, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        match u32::from_le_bytes(*length) {
            NULL_LENGTH => Some(None),
            length => self.0.split_off(..length as usize).map(Some),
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
            self.0.extend_from_slice(&part.map_or(NULL_LENGTH, |part| part.len() as u32).to_le_bytes());
            self.0.extend_from_slice(part.unwrap_or_default());
        }
    }

    pub fn view(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}
