use fixwin::{Limit, Rule, Timestamp};
use fixwin_testkit::{Redis, eventually};

use crate::{connect, rule, spend, wait};

/// Counters that a release stored must go on counting in every later one.
#[test]
fn format_1_is_read_and_written() {
    let (redis, core) = (Redis::start(""), Rule::new("core", Limit::per_minute(5)));
    let names = ["fixwin:1:{6P9}Af3nXxGf-EPjsXf5", "fixwin:1:{___}zXpwt2AX_lzno6__"];
    names.iter().for_each(|name| redis.run(&format!("SET {name} 3")));
    let charges = [core.key("ann"), core.shared()];
    let decision =
        wait(connect(&redis.url()).check_at(&charges, Timestamp::from_secs(1_800_000_030)))
            .unwrap();
    assert_eq!(decision.remaining(), Some(1), "{:?}", redis.keys());
    assert_eq!(names.map(|name| redis.run::<u64>(&format!("GET {name}"))), [4, 4]);
}

#[test]
fn ttl_ends_just_past_the_window() {
    let (redis, core) = (Redis::start(""), Rule::new("core", Limit::per_minute(33)));
    let store = connect(&redis.url());
    let charges = [core.key("secret-token").cost(33)];
    for allowed in [true, false] {
        assert_eq!(
            wait(store.check_at(&charges, Timestamp::from_secs(0))).unwrap().is_allowed(),
            allowed
        );
        let [key] = &redis.keys()[..] else { panic!("{:?}", redis.keys()) };
        assert!(
            !key.contains("secret") && (50..=63).contains(&redis.run::<i64>(&format!("TTL {key}")))
        );
    }
}

#[test]
fn redis_is_empty_once_the_windows_are_over() {
    let (redis, brief) = (Redis::start(""), Rule::new("brief", Limit::per_second(5)));
    let store = connect(&redis.url());
    assert!((0..100).all(|key| spend(&store, brief.key(key)) == Ok(1)));
    assert!(
        wait(store.check(&[rule("closed", 0).key("ann")]))
            .is_ok_and(|decision| !decision.is_allowed())
    );
    eventually("every key has expired", || redis.keys().is_empty());
}
