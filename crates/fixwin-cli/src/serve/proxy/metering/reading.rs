use std::sync::Arc;

use fixwin::Meters;
use fixwin::policy::{AmountSource, Meter};
use http::HeaderMap;

use super::scan::{BodyScanner, parse_amount};
use crate::serve::observe::Metrics;
use crate::serve::transport::Hold;

/// What one response has said so far about the request's meters.
pub struct Reading {
    meters: Meters,
    /// The meters whose amounts are in the body.
    scanners: Vec<(Arc<Meter>, BodyScanner)>,
    metrics: Arc<Metrics>,
    _hold: Hold,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    CutShort,
}

impl Reading {
    /// Takes the amounts that are in the response's `headers`.
    pub fn new(meters: Meters, headers: &HeaderMap, metrics: Arc<Metrics>, hold: Hold) -> Self {
        let mut reading = Self { meters, scanners: Vec::new(), metrics, _hold: hold };
        for meter in reading.meters.list() {
            match &meter.source {
                Some(AmountSource::Header(name)) => {
                    let last = headers.get_all(name).iter().next_back();
                    reading.report(&meter, last.and_then(|value| parse_amount(value.as_bytes())));
                }
                Some(AmountSource::Json(paths)) => match BodyScanner::new(headers, paths) {
                    Some(scanner) => reading.scanners.push((meter.clone(), scanner)),
                    None => reading.report(&meter, None),
                },
                None => {}
            }
        }
        reading
    }

    /// Whether the rest of the body could change an amount.
    pub fn needs_more(&self) -> bool {
        self.scanners.iter().any(|(_, scanner)| !scanner.is_done())
    }

    pub fn scan(&mut self, bytes: &[u8]) {
        for (_, scanner) in &mut self.scanners {
            scanner.scan(bytes);
        }
    }

    pub async fn settle(self, ending: Ending) {
        for (meter, scanner) in &self.scanners {
            // What was not read may have held a higher figure.
            let is_partial = ending == Ending::CutShort || scanner.has_failed();
            let least = if is_partial { meter.estimate } else { 0 };
            self.report(meter, scanner.amount().map(|amount| amount.max(least)));
        }
        self.meters.finish().await;
    }

    fn report(&self, meter: &Meter, amount: Option<u64>) {
        match amount {
            Some(amount) => self.meters.report(&meter.name, amount),
            None => self.metrics.count_missing_amount(&meter.name),
        }
    }
}
