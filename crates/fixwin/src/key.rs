use std::fmt;
use std::hash::Hasher;
use std::net::IpAddr;

/// Whose counter a charge goes to: text, bytes, a number or an address.
///
/// A key is its bytes, so give each rule keys of one type. An IPv6 address stands for its /64
/// network, because one client usually owns all of it; a mapped IPv4 address counts as IPv4.
///
/// ```
/// use fixwin::{Limit, Limiter};
/// use std::net::IpAddr;
///
/// let by_address = Limiter::new(Limit::per_second(10));
/// assert!(by_address.check(IpAddr::from([192, 0, 2, 1])).is_allowed());
/// ```
#[derive(Clone, Copy)]
pub struct Key<'a>(Bytes<'a>);

#[derive(Clone, Copy)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Inline(Aligned),
}

#[derive(Clone, Copy)]
#[repr(align(8))]
struct Aligned([u8; 16]);

impl Key<'_> {
    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Inline(bytes) => &bytes.0,
        }
    }

    /// By value: to borrow an inline key would keep its whole charge out of registers.
    #[inline]
    pub(crate) fn write_to(self, hasher: &mut impl Hasher) {
        match self.0 {
            Bytes::Borrowed(bytes) => hasher.write(bytes),
            Bytes::Inline(Aligned(bytes)) => hasher.write(&bytes),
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

impl From<u64> for Key<'_> {
    #[inline]
    fn from(key: u64) -> Self {
        u128::from(key).to_be_bytes().into()
    }
}

impl From<IpAddr> for Key<'_> {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets().into(),
            IpAddr::V6(address) => (address.to_bits() >> 64 << 64).to_be_bytes().into(),
        }
    }
}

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
