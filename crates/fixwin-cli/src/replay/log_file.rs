use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

/// The rest of a longer line is passed over.
const MAX_LINE_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// The lines of a file or of standard input, plain or gzip.
pub struct LogFile {
    pub name: String,
    pub line_number: u64,
    reader: BufReader<Box<dyn Read>>,
}

impl LogFile {
    pub fn open(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let (name, source): (_, Box<dyn Read>) = match path.to_str() {
            Some("-") => ("standard input".to_owned(), Box::new(io::stdin())),
            _ => (path.display().to_string(), Box::new(File::open(path)?)),
        };
        let mut raw = BufReader::new(progress.wrap_read(source));
        let is_gzip = raw.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(raw)) } else { Box::new(raw) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes);
        Ok(Self {
            name,
            line_number: 0,
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)),
        })
    }

    /// Puts the next line in `line`, and says whether there was one.
    pub fn read_line(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        line.clear();
        self.line_number += 1;
        if self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64
            == MAX_LINE_BYTES
            && !line.ends_with(b"\n")
        {
            self.reader.skip_until(b'\n')?;
        }
        Ok(!line.is_empty())
    }
}
