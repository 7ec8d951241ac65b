//! Inflates gzip batches for librdkafka, whose own function inflates each twice, the first time only to learn its size,
//! and drops the records of every gzip member but the first.
//!
//! That function is alone in `rdgz.c`, so once it is defined here the linker leaves that file out. Like `internals`,
//! this holds for the one version that `Cargo.toml` pins.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use flate2::{Decompress, FlushDecompress, Status};

/// The most that one byte of deflate can become.
const MAX_RATIO: usize = 1032;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Returns memory from `malloc`, or null if the batch is corrupt.
///
/// # Safety
/// `compressed` is valid for `length` bytes, and `inflated_length` for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn rd_gz_decompress(
    compressed: *const c_void,
    length: c_int,
    inflated_length: *mut u64,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    let mut rest = unsafe { super::bytes(compressed, length.max(0) as usize) }.unwrap_or_default();
    // gzip usually ends with its inflated size.
    let stated_size = rest.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize);
    let (mut buffer, mut filled, mut capacity) = (ptr::null_mut(), 0, stated_size.min(rest.len() * MAX_RATIO) + 1);
    // Like librdkafka, this takes zlib's framing too.
    let mut inflater = if rest.starts_with(&GZIP_MAGIC) { Decompress::new_gzip(15) } else { Decompress::new(true) };
    // SAFETY: `buffer` is null or ours, and is valid for `capacity` bytes once it has grown.
    unsafe {
        while let Some(grown) = ptr::NonNull::new(libc::realloc(buffer, capacity)) {
            buffer = grown.as_ptr();
            let room = &mut slice::from_raw_parts_mut(buffer.cast(), capacity)[filled..];
            let (read, written) = (inflater.total_in(), inflater.total_out());
            let status = inflater.decompress_uninit(rest, room, FlushDecompress::None);
            rest = &rest[(inflater.total_in() - read) as usize..];
            filled += (inflater.total_out() - written) as usize;
            match status {
                Ok(Status::StreamEnd) if rest.starts_with(&GZIP_MAGIC) => inflater = Decompress::new_gzip(15),
                Ok(Status::StreamEnd) => {
                    *inflated_length = filled as u64;
                    return buffer;
                }
                Ok(_) if filled == capacity => capacity *= 2,
                _ => break,
            }
        }
        libc::free(buffer);
    }
    ptr::null_mut()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn inflated(compressed: &[u8]) -> Option<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the arguments are valid, and the result is ours to read and free.
        unsafe {
            let buffer = rd_gz_decompress(compressed.as_ptr().cast(), compressed.len() as c_int, &raw mut length);
            let copy = super::super::bytes(buffer, length as usize).map(<[u8]>::to_vec);
            libc::free(buffer);
            copy
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_batch_is_inflated_whatever_follows_it_and_refused_if_it_is_cut(
            text in vec(0..4_u8, 0..3_000),
            padding in vec(prop_oneof![Just(0), any::<u8>()], 0..6),
            cut: prop::sample::Index,
        ) {
            let mut gzip = Vec::new();
            flate2::read::GzEncoder::new(&text[..], flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
            prop_assert_eq!(inflated(&[&gzip[..], &padding].concat()), Some(text.clone()));
            prop_assert_eq!(inflated(&gzip.repeat(3)), Some(text.repeat(3)));
            prop_assert_eq!(inflated(&gzip[..cut.index(gzip.len())]), None);
        }
    }
}
