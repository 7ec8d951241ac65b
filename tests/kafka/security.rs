//! A broker with TLS, SASL and exactly the ACLs that the docs list.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use serde_json::json;

use crate::support::cluster::{Cluster, Extras, Listener};
use crate::support::door::Door;
use crate::support::process::Process;
use crate::support::trial::{Trial, payload};
use crate::support::webhook::Endpoint;
use crate::support::{free_port, project_file, wait_until};

const SECRET: &str = "hunter2-opensesame";

/// A self-signed certificate and its key, as PEM. Broker and client both use it.
fn certificate() -> Result<[String; 2], openssl::error::ErrorStack> {
    let (key, mut name, mut certificate) =
        (PKey::from_rsa(Rsa::generate(2048)?)?, X509Name::builder()?, X509::builder()?);
    name.append_entry_by_text("CN", "logtriage")?;
    let name = name.build();
    certificate.set_version(2)?;
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(2)?)?;
    let names = SubjectAlternativeName::new()
        .ip("127.0.0.1")
        .dns("localhost")
        .build(&certificate.x509v3_context(None, None))?;
    certificate.append_extension(names)?;
    certificate.sign(&key, MessageDigest::sha256())?;
    Ok([certificate.build().to_pem()?, key.private_key_to_pem_pkcs8()?].map(|pem| String::from_utf8(pem).unwrap()))
}

fn secured(ports: [u16; 2], [certificate, key]: &[String; 2]) -> Trial {
    let listener = |name, protocol, port| Listener { name, protocol, ports: vec![port], advertised: vec![port] };
    let (certificate, key) = (certificate.replace('\n', " "), key.replace('\n', " "));
    let login = "org.apache.kafka.common.security";
    let extras = Extras {
        listeners: vec![listener("SASL", "SASL_SSL", ports[0]), listener("MUTUAL", "SSL", ports[1])],
        settings: format!(
            r#"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.key={key}
ssl.keystore.certificate.chain={certificate}
ssl.truststore.type=PEM
ssl.truststore.certificates={certificate}
ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER
connections.max.reauth.ms=3600000
listener.name.sasl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_logtriage="{SECRET}";
listener.name.sasl.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";"#
        ),
        format_arguments: format!("--add-scram 'SCRAM-SHA-512=[name=logtriage,password={SECRET}]'"),
    };
    Trial::on(Cluster::start(1, &extras)).with_topics()
}

/// Runs the docs' `kafka-acls.sh` commands that stand under the comment `# section`.
fn grant(trial: &Trial, section: &str) {
    let docs = project_file("docs/security.md").replace("\\\n", " ");
    let block = docs.split(&format!("\n# {section}\n")).nth(1).unwrap();
    for arguments in block.lines().map_while(|line| line.strip_prefix("allow ")) {
        let arguments = arguments.replace("logs-", &trial.topic("")).replace("logtriage", &trial.name);
        let brokers = trial.cluster.brokers();
        trial.cluster.tool(&format!("org.apache.kafka.tools.AclCommand --bootstrap-server {brokers} --add --allow-principal User:logtriage {arguments}"));
    }
}

/// An OIDC endpoint whose tokens last six seconds. The broker checks their claims and no signature.
fn token_endpoint() -> Endpoint {
    Endpoint::start(|post| {
        let expected = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("logtriage:{SECRET}")));
        let now = chrono::Utc::now().timestamp();
        let parts = [json!({ "alg": "none" }), json!({ "sub": "logtriage", "iat": now - 1, "exp": now + 6 })];
        let token = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".") + ".";
        let allowed = post.header("authorization") == expected && post.body == "grant_type=client_credentials";
        if allowed {
            (200, json!({ "access_token": token, "expires_in": 6 }).to_string())
        } else {
            (401, String::new())
        }
    })
}

fn assert_keeps_secrets(process: &Process, key: &str) {
    let shown = process.stderr() + &process.get("/metrics").unwrap_or_default().1;
    assert!(!shown.contains(SECRET) && !shown.contains(key.lines().nth(2).unwrap()), "a secret was shown");
}

#[test]
fn every_way_to_log_in_works_under_the_documented_acls() {
    let (ports, pem) = ([free_port(), free_port()], certificate().unwrap());
    let (mut trial, [certificate, key], tokens) = (secured(ports, &pem), &pem, token_endpoint());
    let file = trial.folder.path().join("kafka.properties").display().to_string();
    let log_in = |lines: &str| std::fs::write(&file, format!("ssl.ca.pem={certificate}{lines}")).unwrap();
    let sasl = |mechanism: &str| {
        format!(
            "security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\nsasl.username=logtriage\nsasl.password={SECRET}\n"
        )
    };
    trial.brokers = format!("127.0.0.1:{}", ports[0]);

    log_in(&sasl("SCRAM-SHA-512").replace(SECRET, &format!("{SECRET}-wrong")));
    assert!(!trial.router(&["-F", &file]).fails_with("check sasl.mechanism and the credentials").contains(SECRET));
    log_in(&sasl("SCRAM-SHA-512"));
    let report = String::from_utf8(trial.command("check").args(["-F", &file]).output().unwrap().stderr).unwrap();
    for missing in
        ["needs Read on the topic", "needs Write on the topic", "needs Read on the group", "Write on transactional ids"]
    {
        assert!(report.contains(missing), "{report}");
    }

    grant(&trial, "run");
    wait_until("check passes", || {
        trial.command("check").args(["--strict", "-F", &file]).output().unwrap().status.success()
    });
    trial.router(&["-F", &file, "--ingest-addr", "127.0.0.1:0"]).fails_with("needs Write on the topic");
    let oidc = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=logtriage\n\
         sasl.oauthbearer.client.secret={SECRET}\nsasl.oauthbearer.token.endpoint.url={}\nsasl.oauthbearer.extensions=pool=a",
        tokens.url
    );
    let from_command = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.command=echo >>{file}.runs; \
         printf 'eyJhbGciOiJub25lIn0.%s.' $(printf '{{\"sub\":\"logtriage\",\"exp\":%s}}' $(($(date +%s) + 6)) | base64 | tr -d =) # {SECRET}"
    );
    let mutual = format!("security.protocol=SSL\nssl.certificate.pem={certificate}ssl.key.pem={key}");
    for (first, (port, lines)) in (0..).step_by(100).zip([
        (ports[1], mutual),
        (ports[0], oidc.clone()),
        (ports[0], from_command),
        (ports[0], sasl("PLAIN")),
        (ports[0], sasl("SCRAM-SHA-512")),
    ]) {
        trial.brokers = format!("127.0.0.1:{port}");
        log_in(&lines);
        let mut router = trial.router(&["-F", &file, "-X", "debug=conf,security,broker"]).ready();
        wait_until("the first token has expired", || !lines.contains("oidc") || tokens.posts().len() > 3);
        let runs = || std::fs::read(format!("{file}.runs")).unwrap_or_default().len();
        wait_until("the command's first token has expired", || !lines.contains("command") || runs() > 3);
        trial.send_ids(first..first + 100);
        trial.await_routed();
        assert_keeps_secrets(&router, key);
        router.stop();
    }

    grant(&trial, "run --ingest-addr");
    grant(&trial, "deliver");
    log_in(&oidc);
    let (door, granted) = (Door::open(&trial, &["-F", &file]), tokens.posts().len());
    wait_until("the idle publisher's first token has expired", || tokens.posts().len() > granted + 3);
    assert_eq!(door.post("/logs", &[], payload(500)).0, 200);
    assert_eq!(trial.assert_exactly_once(), 501);
    assert!(!door.router.stderr().contains("authentication"), "a client logged in with an old token");
    trial.deliver(&["-F", &file]).await_metric("deliver_records_total", 501);
    grant(&trial, "audit");
    assert!(trial.command("audit").args(["-F", &file]).status().unwrap().success());
}

#[test]
fn deliver_trusts_a_private_authority_and_presents_its_certificate() {
    use std::io::{Read, Write};

    use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};

    let (trial, listener) = (Trial::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [certificate_path, key_path] =
        ["cert.pem", "key.pem"].map(|name| trial.folder.path().join(name).display().to_string());
    let [certificate, key] = certificate().unwrap();
    std::fs::write(&certificate_path, certificate).and_then(|()| std::fs::write(&key_path, key)).unwrap();
    let mut server = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    server.set_certificate_chain_file(&certificate_path).unwrap();
    server.set_private_key_file(&key_path, SslFiletype::PEM).unwrap();
    server.set_ca_file(&certificate_path).unwrap();
    server.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let (server, url) = (server.build(), format!("https://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().filter_map(|stream| server.accept(stream.ok()?).ok()) {
            if stream.read(&mut [0; 4096]).is_ok() && stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").is_ok() {
                open.push(stream);
            }
        }
    });

    trial.send("critical", ["{}"]);
    let arguments =
        ["--to", &url, "--ca-file", &certificate_path, "--client-cert", &certificate_path, "--client-key", &key_path];
    for (given, reason) in [(2, "certificate verify failed"), (4, "does not take the lane")] {
        let mut refused = trial.deliver(&arguments[..given]);
        refused.await_unready(reason);
        refused.stop();
    }
    trial.deliver(&arguments).await_metric("deliver_records_total", 1);
}
