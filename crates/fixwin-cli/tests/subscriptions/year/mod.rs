//! A year of a paid API, half on the disk and half on Redis, against an independent ledger.
//!
//! `FIXWIN_YEAR_CUSTOMERS` sets its size, and `FIXWIN_YEAR_SEED` gives another year.

mod customer;
mod ledger;

use std::collections::BTreeMap;
use std::thread;

use fixwin_testkit::{Process, Redis, Server, eventually_eq, free_port};
use jiff::civil::{Date, date};
use jiff::{SignedDuration, Timestamp, ToSpan};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use self::customer::Customer;
use self::ledger::{FREE_LIMIT, ZONE};
use crate::events::webhook_flags;
use crate::site::Site;
use crate::{
    DISK, DURABLE, FIXWIN, SECRET, begin_outage, end_outage, metric, plan_with, put_limits, rows,
};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.venv/bin/python");
/// The year has a 29 February.
const FIRST_DAY: Date = date(2027, 10, 3);
const MOVING_DAY: Date = date(2028, 3, 10);
const LAST_DAY: Date = date(2028, 10, 10);
const CLIENTS: usize = 4;

struct Year {
    site: Site,
    customers: Vec<Customer>,
    receiver: Process,
    webhook: String,
}

#[test]
fn year_is_billed_and_told_exactly_as_the_ledger_says() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let seed = setting("FIXWIN_YEAR_SEED", 1);
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut year = Year::begin(seed, setting("FIXWIN_YEAR_CUSTOMERS", 40));
    let (mut today, mut days, mut outages) = (FIRST_DAY, 0, 0);
    while today <= LAST_DAY {
        // Near midnight, a wrong time zone would show.
        let hour = [0, 12, 23][random.random_range(0..3)];
        let now = today.at(hour, 20, 0, 0).in_tz(ZONE).unwrap().timestamp();
        year.site.restart_at(now.as_second());
        if today >= MOVING_DAY && year.site.redis.is_empty() {
            year.move_to_redis();
        }
        let has_outage = !year.site.redis.is_empty() && random.random_ratio(1, 4);
        year.sync_plans();
        year.live_day(now, has_outage);
        year.await_events();
        // What a settlement adds to a trial's allowance reaches the bill a moment later.
        if year.customers.iter().any(|it| it.is_active && it.ledger.is_on_soft_trial()) {
            year.assert_export(now);
        }
        today += random.random_range(4..=20).days();
        (days, outages) = (days + 1, outages + u64::from(has_outage));
    }

    // Every period is longer than this step.
    let end = year.customers[0].ledger.now;
    let instants = (0..15).map(|step| end - SignedDuration::from_hours(step * 27 * 24));
    let mut periods = Vec::from_iter(instants.flat_map(|instant| year.assert_export(instant)));
    periods.sort_by_cached_key(Value::to_string);
    periods.dedup();
    let sum = |column: usize| periods.iter().map(|row| row[column].as_u64().unwrap()).sum::<u64>();
    let [checks, refusals, ended, purchases, adjustments, retries] =
        std::array::from_fn(|index| year.customers.iter().map(|it| it.tally[index]).sum::<u64>());
    let (units, from_credit, over, events) = (sum(3), sum(5), sum(6), year.events().count());
    println!(
        "{days} days, {outages} outages, {checks} checks, {refusals} refusals, {ended} settlements \
         and refunds, {purchases} purchases, {adjustments} other adjustments, {retries} retries, \
         {} periods, {units} units ({from_credit} from credit, {over} over), {events} events",
        periods.len()
    );
    assert!(outages > 0 && refusals > 0 && from_credit > 0 && over > 0 && events > 0);
}

fn policy() -> String {
    plan_with(&format!(
        "limit: {FREE_LIMIT}, window: month, timezone: {ZONE}, keep: 400d, notify: [80%, 100%], \
         overrides: [{{ when: {{ tier: metered }}, limit: {FREE_LIMIT}, soft: true }}]"
    ))
}

/// How many times more often each value is `found` than `expected`, where that is not 0.
fn surplus(
    found: impl Iterator<Item = Value>,
    expected: impl Iterator<Item = Value>,
) -> BTreeMap<String, i64> {
    let mut counts = BTreeMap::new();
    for (value, count) in found.map(|it| (it, 1)).chain(expected.map(|it| (it, -1))) {
        *counts.entry(value.to_string()).or_default() += count;
    }
    counts.retain(|_, count| *count != 0);
    counts
}

impl Year {
    fn begin(seed: u64, customers: u64) -> Self {
        let mut site = Site::new(FIRST_DAY.in_tz(ZONE).unwrap().timestamp().as_second());
        let port = free_port();
        let mut python = site.command(PYTHON);
        python.env("FAKETIME_NO_CACHE", "1");
        python.args(["-c", include_str!("receiver.py"), &port.to_string(), SECRET]);
        let receiver = Process::listening(&mut python, port);
        let webhook = format!("http://127.0.0.1:{port}");
        site.add_node(&policy(), DISK, &webhook_flags(&webhook));
        let customers = (0..customers).map(|number| Customer::new(seed, number)).collect();
        Self { site, customers, receiver, webhook }
    }

    fn move_to_redis(&mut self) {
        let mut old = self.site.nodes.remove(0);
        assert!(old.stop().success());
        self.site.adopt(vec![Redis::start(DURABLE)]);
        let url = self.site.redis[0].url();
        let mut copy = self.site.command(FIXWIN);
        copy.current_dir(&old.folder).env("STATE_DIRECTORY", old.folder.path().join("state"));
        copy.args(["copy", "--config", "policy.yaml", "--from", DISK, "--to", &url]);
        let output = copy.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (0..2).for_each(|_| self.site.add_node(&policy(), &url, &webhook_flags(&self.webhook)));
    }

    fn each_customer(&mut self, act: impl Fn(&mut Customer, &[Server]) + Sync) {
        let (share, nodes, act) = (self.customers.len().div_ceil(CLIENTS), &self.site.nodes, &act);
        thread::scope(|scope| {
            for some in self.customers.chunks_mut(share) {
                scope.spawn(move || some.iter_mut().for_each(|customer| act(customer, nodes)));
            }
        });
    }

    fn live_day(&mut self, now: Timestamp, has_outage: bool) {
        self.each_customer(|customer, nodes| {
            customer.begin_day(nodes, now, has_outage);
            customer.make_requests(nodes, false);
        });
        if has_outage {
            // A delivery that an outage cuts short may be repeated.
            self.await_events();
            begin_outage(&mut self.site.redis[0], &self.site.nodes);
            self.each_customer(|customer, nodes| customer.make_requests(nodes, true));
            end_outage(&mut self.site.redis[0], &self.site.nodes);
        }
    }

    fn sync_plans(&mut self) {
        self.customers.iter_mut().for_each(Customer::reconsider_plan);
        let ledgers = self.customers.iter().map(|it| &it.ledger);
        let limits = ledgers.filter_map(|it| Some((&it.account, it.own_limit?)));
        let reply = put_limits(self.site.node(), limits.clone());
        assert_eq!(reply.status, 200, "{}", reply.body);
        let repeat = put_limits(self.site.nodes.last().unwrap(), limits);
        assert_eq!(repeat.json(), json!({"added": 0, "changed": 0, "removed": 0}));
    }

    fn events(&self) -> impl Iterator<Item = Value> {
        self.customers.iter().flat_map(|it| it.ledger.events())
    }

    /// Waits until the receiver has verified each of the ledger's events once, and no other.
    fn await_events(&self) {
        let verified = |line: &str| {
            let event: Value = serde_json::from_str(line).unwrap_or_default();
            let (data, account) = (&event["data"], &event["data"]["attributes"]["account"]);
            match event["type"].as_str() {
                Some("quota.threshold") => {
                    json!([account, data["start"], data["end"], data["threshold"]])
                }
                Some("credit.spent") => json!([account]),
                _ => line.into(),
            }
        };
        let count = self.events().count();
        let difference = || {
            let log = self.receiver.log();
            let waiting = self.site.nodes.iter().map(|node| metric(node, "fixwin_waiting_events"));
            match waiting.sum::<u64>() {
                0 => Ok(surplus(log.lines().map(verified), self.events())),
                waiting => Err(format!("{waiting} of {count} events still wait")),
            }
        };
        eventually_eq(difference, Ok(BTreeMap::new()));
    }

    /// Gives the rows of the periods that hold `instant`.
    fn assert_export(&self, instant: Timestamp) -> Vec<Value> {
        let expected = Vec::from_iter(self.customers.iter().flat_map(|it| it.ledger.rows(instant)));
        let line = |row: &Value| {
            let figures =
                ["start", "end", "used", "limit", "from_credit", "over"].map(|it| &row[it]);
            [&row["attributes"]["account"]].into_iter().chain(figures).cloned().collect()
        };
        let difference = || {
            let exported = rows(self.site.node(), &format!("&window={instant}"));
            surplus(exported.iter().map(line), expected.iter().cloned())
        };
        eventually_eq(difference, BTreeMap::new());
        expected
    }
}
