//! A meter's amounts in a log, as `--field meter.tokens=usage.total` maps them.

use std::sync::Arc;

use fixwin::Limit;
use fixwin::policy::Meter;
use fixwin::policy::{Attribute, Plan};

use super::formats::Logged;
use crate::number::{counted, grouped, whole};

pub struct MeterField {
    meter: Arc<Meter>,
    attribute: Attribute,
    /// How many requests met the meter, but had no amount for it.
    lines_without: u64,
}

impl MeterField {
    pub fn new(meter: &Arc<Meter>) -> Self {
        let attribute = Attribute::Custom(format!("meter.{}", meter.name.to_ascii_lowercase()));
        Self { meter: meter.clone(), attribute, lines_without: 0 }
    }

    /// The amount in `line`, if a rule of `plan` has this meter.
    pub fn read(&mut self, line: &Logged<'_>, plan: &Plan) -> Option<(Arc<Meter>, u64)> {
        plan.charges().iter().find(|charge| charge.rule.meter.as_ref() == Some(&self.meter))?;
        let text = String::from_utf8_lossy(
            line.values(&self.attribute).first().copied().unwrap_or_default(),
        );
        let amount = whole(&text, 0..=Limit::MAX_AMOUNT).ok();
        self.lines_without += u64::from(amount.is_none());
        Some((self.meter.clone(), amount?))
    }

    pub fn warning(&self) -> Option<String> {
        let Meter { name, estimate, .. } = &*self.meter;
        (self.lines_without > 0).then(|| {
            format!(
                "{} had no whole number for the meter {name}, so the estimate of {} stands; say \
                 where it is with --field meter.{name}=FIELD",
                counted(self.lines_without, "request"),
                grouped(*estimate),
            )
        })
    }
}
