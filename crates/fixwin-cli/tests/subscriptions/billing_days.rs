//! A window starts on the rule's day, or on the key's own.

use fixwin_testkit::Server;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::site::Site;
use crate::{
    adjust, allow, end, epoch, grant, limit_of, peek, pick, plan_with, refund, rows, settle, spend,
    standing,
};

fn reset_of(node: &Server, account: &str) -> String {
    let reset = peek(node, account)["rules"][0]["reset"].as_i64().unwrap();
    Timestamp::from_second(reset).unwrap().to_string()
}

/// `[used, start, end]` of each of the account's rows, the earliest first.
fn periods(node: &Server, account: &str, window: &str) -> Value {
    let mut rows = rows(node, &format!("&window={window}"));
    rows.retain(|row| row["attributes"]["account"] == account);
    rows.sort_by_key(|row| row["start"].to_string());
    rows.iter().map(|row| pick(row, &["used", "start", "end"])).collect()
}

#[test]
fn rule_and_key_agree_through_short_months_leap_years_and_daylight_saving() {
    let (month, berlin) = ("window: month", "window: month, timezone: Europe/Berlin");
    let (week, santiago) =
        ("window: week, timezone: America/New_York", "window: month, timezone: America/Santiago");
    for (window, day, now, start, end) in [
        (month, json!(15), "2027-01-14T23:00Z", "2026-12-15T00", "2027-01-15T00"),
        (month, json!(15), "2027-01-15T00:00:01Z", "2027-01-15T00", "2027-02-15T00"),
        (month, json!(31), "2027-02-27T12:00Z", "2027-01-31T00", "2027-02-28T00"),
        (month, json!(31), "2027-02-28T12:00Z", "2027-02-28T00", "2027-03-31T00"),
        (month, json!(31), "2027-04-30T12:00Z", "2027-04-30T00", "2027-05-31T00"),
        (month, json!(30), "2028-02-28T12:00Z", "2028-01-30T00", "2028-02-29T00"),
        (month, json!(29), "2028-02-29T12:00Z", "2028-02-29T00", "2028-03-29T00"),
        (berlin, json!(15), "2027-03-28T12:00Z", "2027-03-14T23", "2027-04-14T22"),
        (berlin, json!(31), "2027-10-31T12:00Z", "2027-10-30T22", "2027-11-29T23"),
        // That day has no midnight there.
        (santiago, json!(8), "2024-09-10T12:00Z", "2024-09-08T04", "2024-10-08T03"),
        (week, json!("friday"), "2027-03-15T12:00Z", "2027-03-12T05", "2027-03-19T04"),
        (week, json!("sunday"), "2027-11-07T12:00Z", "2027-11-07T04", "2027-11-14T05"),
        (week, json!("monday"), "2027-01-03T12:00Z", "2026-12-28T05", "2027-01-04T05"),
    ] {
        let [start, end] = [start, end].map(|hour| format!("{hour}:00:00Z"));
        let mut site = Site::new(epoch(now));
        let fields = format!("limit: 10, keep: 90d, {window}");
        site.add_node(&plan_with(&fields), "memory", &[]);
        site.add_node(&plan_with(&format!("{fields}, starts_on: {day}")), "memory", &[]);
        adjust(site.node(), "acme", json!({"starts_on": day}));
        for node in &site.nodes {
            let header = spend(node, "acme", 3).header("x-ratelimit-reset").to_owned();
            assert_eq!(header, epoch(&end).to_string(), "{window}, {day}, {now}");
            assert_eq!(periods(node, "acme", "current"), json!([[3, start, end]]), "{day}, {now}");
        }
    }
}

#[test]
fn each_key_starts_anew_on_its_own_day_and_keeps_its_credit() {
    let policy = plan_with("limit: 10, window: month, starts_on: 15, keep: 90d");
    Site::on_lasting_stores("2027-02-10T12:00Z", &policy, |site| {
        let (node, accounts) = (site.node(), ["usual", "first", "last"]);
        adjust(node, "first", json!({"starts_on": 1}));
        adjust(node, "last", json!({"starts_on": 31}));
        grant(node, "last", 20);
        let top_up = adjust(node, "first", json!({"extra": 5}));
        assert_eq!(top_up["until"], epoch("2027-03-01T00:00Z"));
        for (account, cost) in accounts.into_iter().zip([10, 15, 14]) {
            allow(node, account, cost);
        }

        let node = site.travel_to("2027-02-28T00:30Z");
        let expected = [json!([0, null, 10]), json!([15, null, 0]), json!([0, 16, 26])];
        assert_eq!(accounts.map(|it| standing(node, it)), expected);
        allow(node, "last", 11);

        let node = site.travel_to("2027-03-30T23:00Z");
        assert_eq!(standing(node, "first"), json!([0, null, 10]));
        assert_eq!(standing(node, "last"), json!([10, 15, 15]));
        let earlier = json!([[14, "2027-01-31T00:00:00Z", "2027-02-28T00:00:00Z"]]);
        assert_eq!(periods(node, "last", "previous"), earlier);
        assert_eq!(periods(node, "last", "2027-02-01T00:00:00Z"), earlier);
        let later = json!([[11, "2027-02-28T00:00:00Z", "2027-03-31T00:00:00Z"]]);
        assert_eq!(periods(node, "last", "current"), later);
        let usual = json!([[10, "2027-01-15T00:00:00Z", "2027-02-15T00:00:00Z"]]);
        assert_eq!(periods(node, "usual", "2027-02-01T00:00:00Z"), usual);
    });
}

#[test]
fn new_billing_day_leaves_earlier_usage_under_the_old_window() {
    let policy = plan_with("limit: 100, window: month, keep: 90d");
    Site::on_lasting_stores("2027-05-20T12:00Z", &policy, |site| {
        let node = site.node();
        let [refunded, raised] = [30, 20].map(|cost| allow(node, "acme", cost));
        adjust(node, "acme", json!({"limit": 200}));
        let day = adjust(node, "acme", json!({"starts_on": 17}));
        assert_eq!(reset_of(node, "acme"), "2027-06-17T00:00:00Z");
        assert_eq!(limit_of(node, "acme"), 200);
        refund(node, &refunded);
        settle(node, &raised, 27);
        let both = json!([
            [20, "2027-05-01T00:00:00Z", "2027-06-01T00:00:00Z"],
            [7, "2027-05-17T00:00:00Z", "2027-06-17T00:00:00Z"],
        ]);
        assert_eq!(periods(node, "acme", "current"), both);

        let key = json!({"rule": "plan", "attributes": {"account": "acme"}});
        assert_eq!(node.post("/v1/reset", key).status, 200);
        assert_eq!(standing(node, "acme"), json!([0, null, 200]));
        assert_eq!(end(node, &day), 200);
        assert_eq!(reset_of(node, "acme"), "2027-06-01T00:00:00Z");
        assert_eq!(periods(node, "acme", "current"), both);
    });
}

#[test]
fn history_has_each_local_day() {
    let policy = plan_with("limit: 50, window: month, timezone: Europe/Berlin, keep: 90d");
    Site::on_lasting_stores("2027-03-27T22:00Z", &policy, |site| {
        let history = |node: &Server, account| {
            let key = json!({"rule": "plan", "attributes": {"account": account}});
            node.post("/v1/history", key).json()
        };
        let node = site.node();
        grant(node, "acme", 30);
        allow(node, "acme", 60);
        assert_eq!(spend(node, "acme", 21).status, 429);

        let node = site.travel_to("2027-03-31T22:30Z");
        refund(node, &allow(node, "acme", 9));
        settle(node, &allow(node, "acme", 5), 8);
        settle(node, &allow(node, "acme", 5), 1);
        let days = [
            ("26T23", "03-27", 60),
            ("27T23", "03-28", 0),
            ("28T22", "03-29", 0),
            ("29T22", "03-30", 0),
            ("30T22", "03-31", 0),
            ("31T22", "04-01", 9),
        ];
        let day = |(start, date, used)| json!({"start": format!("2027-03-{start}:00:00Z"), "date": format!("2027-{date}"), "used": used});
        assert_eq!(history(node, "acme"), json!({"days": days.map(day)}));
        assert_eq!(history(node, "nobody"), json!({"days": []}));
    });
}

#[test]
fn top_up_ends_with_its_window_when_a_billing_day_ends() {
    let mut site = Site::new(epoch("2027-01-31T12:00Z"));
    site.add_node(&plan_with("limit: 10, window: month"), "memory", &[]);
    let node = site.node();
    let day = adjust(node, "ended", json!({"starts_on": 17}));
    assert_eq!(adjust(node, "ended", json!({"extra": 5}))["until"], epoch("2027-02-17T00:00Z"));
    end(node, &day);
    adjust(node, "timed", json!({"starts_on": 17, "until": epoch("2027-02-01T00:00Z")}));
    adjust(node, "timed", json!({"extra": 5}));

    let listed = node.get("/v1/adjustments").json()["adjustments"].take();
    let top_ups = listed.as_array().unwrap().iter().filter(|it| it["extra"] == 5);
    let ends = Vec::from_iter(top_ups.map(|it| it["until"].clone()));
    assert_eq!(ends, [epoch("2027-02-01T00:00Z"); 2]);
}
