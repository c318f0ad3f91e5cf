use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use fixwin::Key;

use crate::store::{Store, rule};

crate::on_every_store!(tuples_have_counters_of_their_own, integers_of_any_width_share_a_counter);

fn tuples_have_counters_of_their_own(store: &Store) {
    let core = rule("core", "1/1m");
    let keys: [Key<'_>; 10] = [
        "abc".into(),
        ("ab", "c").into(),
        ("a", "bc").into(),
        ("bc", "a").into(),
        ("abc", "").into(),
        ("abc", "", "").into(),
        ("abc", "", "", "").into(),
        ("a", "b", "c").into(),
        (("a", "b"), "c").into(),
        (7_u32, Ipv4Addr::LOCALHOST).into(),
    ];
    assert_eq!(keys.map(|key| store.passes(2, &[core.key(key)], 0)), [1; 10]);
    assert_eq!(store.used(core.key((&String::from("ab"), b"c")), 0), 1);
    assert_eq!(store.used(core.key((7, IpAddr::from([127, 0, 0, 1]))), 0), 1);
}

fn integers_of_any_width_share_a_counter(store: &Store) {
    let core = rule("core", "1/1m");
    assert_eq!(store.passes(2, &[core.key(5_000_000_000_i64)], 0), 1);
    assert_eq!(store.used(core.key(5_000_000_000_u64), 0), 1);
    assert!((0..30).all(|n| store.passes(2, &[core.key(n)], 0) == 1));
    assert!((0..30_u8).all(|n| store.used(core.key(n), 0) == 1));
}

#[test]
fn equal_numbers_of_any_type_are_one_key() {
    let seven = Key::from(7_u128.to_be_bytes());
    assert_eq!([Key::from(7_u8), Key::from(7_u16), Key::from(7_u32), Key::from(7_u64)], [seven; 4]);
    assert_eq!([Key::from(7_i8), Key::from(7_i16), Key::from(7_i32), Key::from(7_i64)], [seven; 4]);
    assert_eq!(
        [Key::from(7_u128), Key::from(7_i128), Key::from(7_usize), Key::from(7_isize)],
        [seven; 4]
    );
    assert_eq!(Key::from(-1_i8), Key::from(-1_i64));
    assert_ne!(Key::from(-1_i64), Key::from(u64::MAX));
}

#[test]
fn every_address_type_stands_for_its_client() {
    let v4 = Ipv4Addr::new(192, 0, 2, 1);
    let forms: [Key<'_>; 4] = [
        v4.into(),
        v4.to_ipv6_mapped().into(),
        SocketAddrV4::new(v4, 80).into(),
        SocketAddr::from((v4, 443)).into(),
    ];
    assert_eq!(forms, [IpAddr::V4(v4).into(); 4]);

    let v6 = |text: &str| text.parse::<Ipv6Addr>().unwrap();
    let network = Key::from(IpAddr::V6(v6("2001:db8:1:2::")));
    assert_eq!(Key::from(SocketAddrV6::new(v6("2001:db8:1:2::9"), 80, 0, 0)), network);
    assert_ne!(Key::from(v6("2001:db8:1:3::")), network);
}

/// Counters in Redis are named after these bytes.
#[test]
fn key_of_a_tuple_never_changes() {
    let parts = [&3_u64.to_le_bytes()[..], b"ann", &16_u64.to_le_bytes(), &7_u128.to_be_bytes()];
    let digest = siphasher::sip128::SipHasher24::new().hash(&parts.concat());
    assert_eq!(Key::from(("ann", 7)), Key::from(digest.as_bytes()));
}
