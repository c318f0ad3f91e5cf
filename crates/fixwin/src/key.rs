use std::fmt;
use std::hash::Hasher;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use siphasher::sip128::{Hasher128, SipHasher24};

/// Whose counter a charge goes to: text, bytes, a number, an address, or a tuple of those.
///
/// ```
/// use fixwin::{Limit, Limiter};
/// use std::net::Ipv4Addr;
///
/// let limiter = Limiter::new(Limit::per_second(10));
/// let account: u32 = 7;
/// assert!(limiter.check("ann").is_allowed());
/// assert!(limiter.check(Ipv4Addr::new(192, 0, 2, 1)).is_allowed());
/// assert!(limiter.check((account, "/search")).is_allowed());
/// assert!(limiter.check(account).is_allowed());
/// ```
///
/// | Type | Its key |
/// |---|---|
/// | `&str`, `&String`, `&[u8]` and the like; `[u8; 16]` | The bytes. |
/// | Any integer | The number: `7_u8` and `7_i64` are one key. |
/// | `IpAddr`, `Ipv4Addr`, `Ipv6Addr` | The address. An IPv6 address stands for its /64 network, because one client usually owns all of it. A mapped IPv4 address counts as IPv4. |
/// | `SocketAddr`, `SocketAddrV4`, `SocketAddrV6` | The address, without the port. |
/// | A tuple of 2 to 4 keys | A 128-bit SipHash of the parts and their lengths, so `("ab", "c")` is not `("a", "bc")`. It is the same on every node. |
///
/// For a type of your own, implement `From<YourType> for Key`.
///
/// Give each rule keys of one type. A key is only its bytes, so keys of different types can be
/// equal: `-1_i128` is the same key as `u128::MAX`.
#[derive(Clone, Copy)]
pub struct Key<'a>(Bytes<'a>);

#[derive(Clone, Copy)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Inline(Aligned),
}

/// Aligned, so that it is copied in whole words.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Aligned([u8; 16]);

impl Key<'_> {
    /// The key of a tuple. It names counters in Redis, so it must never change.
    fn of_parts(parts: &[Key<'_>]) -> Self {
        let mut hasher = SipHasher24::new();
        for part in parts.iter().map(Key::as_bytes) {
            hasher.write(&(part.len() as u64).to_le_bytes());
            hasher.write(part);
        }
        hasher.finish128().as_bytes().into()
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Inline(bytes) => &bytes.0,
        }
    }

    /// Takes `self` by value, unlike `as_bytes`. A reference to an inline key would force the whole
    /// charge into memory, and a check in memory keeps it in registers.
    #[inline(always)]
    pub(crate) fn with_bytes<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self.0 {
            Bytes::Borrowed(bytes) => read(bytes),
            Bytes::Inline(Aligned(bytes)) => read(&bytes),
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Key<'a> {
    #[inline]
    fn from(key: &'a T) -> Self {
        Self(Bytes::Borrowed(key.as_ref()))
    }
}

impl From<[u8; 16]> for Key<'_> {
    #[inline]
    fn from(key: [u8; 16]) -> Self {
        Self(Bytes::Inline(Aligned(key)))
    }
}

macro_rules! from_integer {
    ($($type:ty),*) => {$(
        impl From<$type> for Key<'_> {
            #[inline]
            fn from(number: $type) -> Self {
                // The cast extends the sign, so an equal number of any width has the same bytes.
                (number as u128).to_be_bytes().into()
            }
        }
    )*};
}

from_integer!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl From<IpAddr> for Key<'_> {
    fn from(address: IpAddr) -> Self {
        const NETWORK_MASK: u128 = u128::MAX << 64;
        match address.to_canonical() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets().into(),
            IpAddr::V6(address) => (address.to_bits() & NETWORK_MASK).to_be_bytes().into(),
        }
    }
}

macro_rules! from_address {
    ($($type:ty: $address:ident => $ip:expr),*) => {$(
        impl From<$type> for Key<'_> {
            fn from($address: $type) -> Self {
                IpAddr::from($ip).into()
            }
        }
    )*};
}

from_address! {
    Ipv4Addr: address => address,
    Ipv6Addr: address => address,
    SocketAddr: socket => socket.ip(),
    SocketAddrV4: socket => *socket.ip(),
    SocketAddrV6: socket => *socket.ip()
}

macro_rules! from_tuple {
    ($($part:ident: $type:ident),*) => {
        impl<'p, $($type: Into<Key<'p>>),*> From<($($type),*)> for Key<'_> {
            fn from(($($part),*): ($($type),*)) -> Self {
                Self::of_parts(&[$($part.into()),*])
            }
        }
    };
}

from_tuple!(a: A, b: B);
from_tuple!(a: A, b: B, c: C);
from_tuple!(a: A, b: B, c: C, d: D);

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Key<'_> {}

/// Keys are often tokens, so they stay out of logs.
impl fmt::Debug for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
