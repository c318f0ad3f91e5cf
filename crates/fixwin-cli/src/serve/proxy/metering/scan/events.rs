use memchr::memchr2;

use super::json::{JsonScanner, Sink};

const DATA: &[u8] = b"data:";
/// OpenAI's last event. Its clients take it for the end of the response.
const DONE: &[u8] = b"data: [DONE]";

/// Picks the data out of server-sent events.
#[derive(Default)]
pub struct EventScanner {
    /// The first bytes of the current line, which are enough to tell what kind it is.
    line_start: Vec<u8>,
    /// A line may end in CR, LF or both.
    is_after_cr: bool,
    is_done: bool,
}

impl EventScanner {
    /// Gives `json` the data of each event as one document.
    pub fn scan(&mut self, mut bytes: &[u8], json: &mut JsonScanner<impl Sink>) {
        while let Some(&first) = bytes.first() {
            let length = match first {
                b'\n' if self.is_after_cr => 1,
                b'\n' | b'\r' => {
                    self.end_line(json);
                    1
                }
                _ => {
                    let length = memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
                    self.continue_line(&bytes[..length], json);
                    length
                }
            };
            self.is_after_cr = first == b'\r';
            bytes = &bytes[length..];
        }
    }

    /// Whether the latest line with anything in it was `data: [DONE]`.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    fn continue_line(&mut self, text: &[u8], json: &mut JsonScanner<impl Sink>) {
        let seen = self.line_start.len();
        let room = DONE.len() + 1 - seen;
        self.line_start.extend_from_slice(&text[..room.min(text.len())]);
        self.is_done = false;
        if self.line_start.starts_with(DATA) {
            json.scan(&text[DATA.len().saturating_sub(seen)..]);
        }
    }

    fn end_line(&mut self, json: &mut JsonScanner<impl Sink>) {
        if self.line_start.is_empty() {
            json.restart();
        } else if self.line_start.starts_with(DATA) {
            json.scan(b"\n");
            self.is_done = self.line_start == DONE;
        }
        self.line_start.clear();
    }
}
