//! Certificates named on the command line.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::WrongCall;

/// Trusts the CA in the file `ca`, or else the system's.
pub fn client(ca: Option<&Path>, flag: &str) -> anyhow::Result<ClientConfig> {
    let roots = ca.map_or_else(|| Ok(system_roots()), |path| roots(path, flag))?;
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub fn grpc_server(
    chain: &Path,
    key: &Path,
    client_ca: Option<&Path>,
) -> anyhow::Result<ServerConfig> {
    let provider = Arc::new(default_provider());
    let verifier = match client_ca {
        Some(ca) => WebPkiClientVerifier::builder_with_provider(
            roots(ca, "--grpc-tls-client-ca")?.into(),
            provider.clone(),
        )
        .build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| unusable("--grpc-tls-key", key, error))?;
    let config = builder
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(chain, "--grpc-tls-cert")?, private);
    let mut config = config.map_err(|error| unusable("--grpc-tls-key", key, error))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn roots(path: &Path, flag: &str) -> Result<RootCertStore, WrongCall> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, flag)? {
        roots.add(certificate).map_err(|error| unusable(flag, path, error))?;
    }
    Ok(roots)
}

fn certificates(path: &Path, flag: &str) -> Result<Vec<CertificateDer<'static>>, WrongCall> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(unusable(flag, path, "the file holds no PEM certificate"))
        }
        read => read.map_err(|error| unusable(flag, path, error)),
    }
}

fn unusable(flag: &str, path: &Path, cause: impl Display) -> WrongCall {
    WrongCall(format!("{flag} {}: {cause}", path.display()))
}
