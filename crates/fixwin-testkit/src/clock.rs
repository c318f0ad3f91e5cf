use std::fs;
use std::process::Command;
use std::time::UNIX_EPOCH;

use tempfile::TempDir;

use crate::past::preload_faketime;

/// A system clock that a test can make jump under running programs. Their monotonic clocks stay true.
pub struct Clock {
    folder: TempDir,
    seconds_ahead: i64,
    is_cached: bool,
}

impl Clock {
    pub fn starting_at(epoch_seconds: i64) -> Self {
        let folder = TempDir::new().unwrap();
        let mut clock = Self { folder, seconds_ahead: 0, is_cached: false };
        clock.jump(epoch_seconds - UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
        clock
    }

    /// Programs run much faster on this clock, but see a jump at once only if they start after it.
    pub fn cached(self) -> Self {
        Self { is_cached: true, ..self }
    }

    /// Makes the program read the time from this clock.
    pub fn govern(&self, command: &mut Command) {
        preload_faketime(command);
        command.env("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("offset"));
        if !self.is_cached {
            command.env("FAKETIME_NO_CACHE", "1");
        }
    }

    pub fn jump_to(&mut self, epoch_seconds: i64) {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + self.seconds_ahead;
        self.jump(epoch_seconds - now);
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
