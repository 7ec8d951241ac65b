//! Streams the records of files or stdin, with progress on a terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use indicatif::ProgressBar;

use crate::cli::options::progress;
use crate::record::batch::{Splitter, Unsplit};
use crate::record::stream::RecordStream;
use crate::record::{Record, otlp};

const MAX_REQUEST_BYTES: u64 = 256 << 20;

pub enum Event<'a> {
    Record(Record<'a>),
    /// Comes before each read that may block, and after it.
    Pause,
}

/// No files, or `-`, means stdin.
pub fn for_each_record(
    files: &[PathBuf],
    show_progress: bool,
    mut handle: impl FnMut(Event<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let stdin = [PathBuf::from("-")];
    let files = if files.is_empty() { &stdin[..] } else { files };
    let sizes: Option<u64> =
        files.iter().map(|path| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len())).sum();
    let bar = match sizes {
        _ if !show_progress || (files == stdin && io::stdin().is_terminal()) => ProgressBar::hidden(),
        Some(_) => progress("{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => progress("{spinner} {bytes} at {bytes_per_sec}"),
    };
    bar.set_length(sizes.unwrap_or(u64::MAX));
    for path in files {
        let name = if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() };
        let unreadable = |cause| anyhow!("cannot read {name}: {cause}");
        let mut source = BufReader::new(open(path, &bar).map_err(unreadable)?);
        // Protobuf has no lines, so what may be a request is read whole, and is taken for text only if it is not one.
        let mut start = Vec::new();
        if otlp::may_be_request(source.fill_buf().map_err(unreadable)?) {
            source.by_ref().take(MAX_REQUEST_BYTES).read_to_end(&mut start).map_err(unreadable)?;
            if matches!(Splitter::new(&[]).split_protobuf(&start, 0, |_| ()), Ok(()) | Err(Unsplit::TooMany)) {
                [Event::Pause, Event::Record(Record::new(&start)), Event::Pause]
                    .into_iter()
                    .try_for_each(&mut handle)?;
                start.clear();
            }
        }
        let source = start.as_slice().chain(source);
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let (mut stream, mut count) = (RecordStream::new(text), 0_u64);
        while stream.fill().map_err(|cause| anyhow!("cannot read record {} of {name}: {cause}", count + 1))? {
            handle(Event::Pause)?;
            while let Some(record) = stream.buffered() {
                handle(Event::Record(Record::new(record)))?;
                count += 1;
            }
            handle(Event::Pause)?;
        }
    }
    Ok(())
}

fn open(path: &Path, bar: &ProgressBar) -> io::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(bar.wrap_read(io::stdin())));
    }
    let file = bar.wrap_read(File::open(path)?);
    let gzipped = path.extension().is_some_and(|extension| extension == "gz");
    Ok(if gzipped { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) })
}
