//! The top-level `meters`, and a rule's `meter`.

use std::sync::Arc;

use serde_saphyr::Spanned;

use super::values::{each, read};
use super::{Compiler, llm};
use crate::policy::file::{MeterEntry, Text};
use crate::policy::meter::{AmountSource, Meter};
use crate::policy::number;
use crate::policy::yaml::Mistake;

const MAX_METERS: usize = 64;
const MAX_NAME_BYTES: usize = 64;
/// The proxy follows every path through every response.
const MAX_PATHS: usize = 16;
const MAX_PATH_STEPS: usize = 8;

impl Compiler {
    pub(super) fn declare_meter(
        &mut self,
        name: &str,
        written: &Spanned<MeterEntry>,
    ) -> Result<(), Mistake> {
        let entry = &written.value;
        let name = meter_name(name).map_err(|cause| Mistake::new(written, "meters", cause))?;
        let currency =
            entry.currency.as_ref().map(|it| read(it, "currency", currency)).transpose()?;
        let mut meter = Meter { name, estimate: 0, source: None, currency };
        if let Some(kind) = &entry.llm {
            llm::apply(entry, kind, &mut meter)?;
            return self.add_meter(meter, written).map(drop);
        }
        if entry.prices.is_some() || entry.unread.is_some() {
            return Err(Mistake::new(written, "meters", "`prices` and `unread` need `llm`"));
        }
        if let Some(estimate) = &entry.estimate {
            meter.estimate =
                read(estimate, "estimate", |it| number::amount(it, meter.currency.as_deref()))?;
        }
        if let Some(header) = &entry.response_header {
            meter.source = Some(AmountSource::Header(read(header, "response_header", str::parse)?));
        }
        if let Some(written) = &entry.response_json {
            let mut paths = each(written, "response_json", json_path)?;
            paths.sort();
            paths.dedup();
            let mistake = |cause: String| Err(Mistake::new(written, "response_json", cause));
            if meter.source.is_some() {
                return mistake("a meter takes this or response_header, not both".to_owned());
            }
            if !(1..=MAX_PATHS).contains(&paths.len()) {
                return mistake(format!("a meter has 1 to {MAX_PATHS} paths"));
            }
            meter.source = Some(AmountSource::Json(paths));
        }
        self.add_meter(meter, written).map(drop)
    }

    /// The meter that a rule names. It needs no entry under `meters`.
    pub(super) fn meter_of_rule(&mut self, written: &Text) -> Result<Arc<Meter>, Mistake> {
        let name = read(written, "meter", meter_name)?;
        match self.policy.meter(&name) {
            Some(meter) => Ok(meter.clone()),
            None => {
                self.add_meter(Meter { name, estimate: 0, source: None, currency: None }, written)
            }
        }
    }

    /// Most likely a rule has misspelled its name, and so gets no estimate and no amounts.
    pub(super) fn warn_if_unused(&mut self, name: &str, written: &Spanned<MeterEntry>) {
        let mut used = self.policy.rules.iter().filter_map(|rule| rule.meter.as_ref());
        if !used.any(|meter| meter.name == name) {
            let cause = format!("no rule has `meter: {name}`");
            self.warnings.push(Mistake::new(written, "meters", cause));
        }
    }

    fn add_meter<T>(&mut self, meter: Meter, written: &Spanned<T>) -> Result<Arc<Meter>, Mistake> {
        if self.policy.meters.len() == MAX_METERS {
            let cause = format!("a policy has at most {MAX_METERS} meters");
            return Err(Mistake::new(written, "meter", cause));
        }
        let meter = Arc::new(meter);
        self.policy.meters.push(meter.clone());
        Ok(meter)
    }
}

fn meter_name(name: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(name.to_owned());
    }
    Err(format!("a meter's name has 1 to {MAX_NAME_BYTES} of A-Z a-z 0-9 _ -"))
}

fn currency(code: &str) -> Result<String, &'static str> {
    let is_code = code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_code.then(|| code.to_ascii_uppercase()).ok_or("write three letters, such as USD")
}

fn json_path(text: &str) -> Result<Vec<String>, String> {
    let steps: Vec<_> = text.split('.').map(str::to_owned).collect();
    let is_name = |step: &String| {
        (1..=MAX_NAME_BYTES).contains(&step.len()) && !step.contains(['$', '[', '*', ',', ' '])
    };
    if steps.len() <= MAX_PATH_STEPS && steps.iter().all(is_name) {
        return Ok(steps);
    }
    Err(format!(
        "write up to {MAX_PATH_STEPS} names of fields with dots between them, as in usage.total_tokens"
    ))
}
