use std::fs;
use std::process::Command;
use std::time::UNIX_EPOCH;

use tempfile::TempDir;

use crate::past::preload_faketime;

/// A system clock that a test can make jump under running programs. Their monotonic clocks stay true.
pub struct Clock {
    folder: TempDir,
    seconds_ahead: i64,
}

impl Clock {
    pub fn starting_at(epoch_seconds: i64) -> Self {
        let mut clock = Self { folder: TempDir::new().unwrap(), seconds_ahead: 0 };
        clock.jump(epoch_seconds - UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
        clock
    }

    /// Makes the program read the time from this clock.
    pub fn govern(&self, command: &mut Command) {
        preload_faketime(command);
        command
            .env("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("offset"))
            .env("FAKETIME_NO_CACHE", "1");
    }

    /// Jumps ahead, or back if `seconds` is negative.
    pub fn jump(&mut self, seconds: i64) {
        self.seconds_ahead += seconds;
        // A rename, so that no program reads half a file.
        let [draft, offset] = ["draft", "offset"].map(|name| self.folder.path().join(name));
        fs::write(&draft, format!("{:+}\n", self.seconds_ahead)).unwrap();
        fs::rename(draft, offset).unwrap();
    }
}
