//! The `logtriage` command.

use std::process::ExitCode;

/// It replaces C's `malloc` too: librdkafka allocates for each record on one thread and frees on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    logtriage::cli::main()
}
