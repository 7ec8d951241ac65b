//! A replica's name, which no other has and which survives a restart.

use std::fs::File;

use crate::topology::is_name_character;

const MAX_SLOTS: usize = 64;

/// Kafka holds instance ids to the rules of topic names.
pub fn parse(name: &str) -> Result<String, &'static str> {
    if (1..=200).contains(&name.len()) && name.chars().all(is_name_character) {
        Ok(name.to_owned())
    } else {
        Err("use 1 to 200 letters, digits, dots, dashes or underscores")
    }
}

fn plain(text: &str) -> String {
    text.replace(|character| !is_name_character(character), "-")
}

/// `suffix` tells the replicas of one host apart.
pub fn on_this_host(suffix: impl std::fmt::Display) -> String {
    format!("{}-{suffix}", plain(&gethostname::gethostname().to_string_lossy()))
}

/// For a replica that has no port: the first slot that no other process of the group has locked, and its lock.
pub fn in_free_slot(group: &str) -> Option<(String, File)> {
    (0..MAX_SLOTS).find_map(|slot| {
        let path = std::env::temp_dir().join(format!("logtriage-{}.{slot}.lock", plain(group)));
        let lock = File::open(&path).or_else(|_| File::create_new(&path)).ok()?;
        lock.try_lock().ok().map(|()| (on_this_host(format_args!("slot{slot}")), lock))
    })
}
