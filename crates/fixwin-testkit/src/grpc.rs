//! Envoy's request, byte by byte, so that no test depends on the server's own idea of it.

pub const METHOD: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// A length-delimited protobuf field.
pub fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let (mut field, mut length) = (vec![number << 3 | 2], bytes.len());
    while length >= 0x80 {
        field.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&field[..], &[length as u8], bytes].concat()
}

pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// A call with one descriptor of one entry for each of `entries`.
pub fn request(domain: &str, entries: &[(&str, &[u8])]) -> Vec<u8> {
    let descriptor = |(key, value): &(&str, &[u8])| {
        field(2, &field(1, &[field(1, key.as_bytes()), field(2, value)].concat()))
    };
    frame(&[field(1, domain.as_bytes()), entries.iter().flat_map(descriptor).collect()].concat())
}
