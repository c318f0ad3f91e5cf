use std::process::Command;

use tempfile::TempDir;

/// A private CA (`ca.pem`), and a certificate from it for loopback (`leaf.pem`, `leaf.key`).
pub struct Certificates(TempDir);

impl Certificates {
    pub fn generate() -> Self {
        let folder = TempDir::new().unwrap();
        for args in [
            "-subj /CN=test-ca -keyout ca.key -out ca.pem",
            "-subj /CN=localhost -keyout leaf.key -out leaf.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
            let mut openssl = Command::new("openssl");
            let output = openssl
                .current_dir(&folder)
                .args(common.split(' '))
                .args(args.split(' '))
                .output()
                .unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
