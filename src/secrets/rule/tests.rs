use serde_json::json;

use super::*;

const VALUE: &str = "c4n4ry-0123456789";

#[test]
fn a_name_tells_a_secret_by_its_words() {
    let secret = "GITHUB_TOKEN OPENAI_API_KEY AWS_SECRET_ACCESS_KEY DB_PASSWORD PGPASSWORD MYSQL_PWD \
                  npm_config__authToken x-api-key Authorization SSHPASS GH_PAT SLACK_WEBHOOK_URL \
                  TEMPORAL_TLS_CLIENT_KEY_DATA API_KEY2 apiKey BW_SESSION VAULT_SECRET_ID \
                  DBPASS SMTP_PASS GH_TOKENS";
    for name in secret.split(' ') {
        assert!(is_secret(name, VALUE), "{name}");
    }
    let ordinary = "TOKENIZERS_PARALLELISM PWD OLDPWD PATH GIT_AUTHOR_NAME XAUTHORITY \
                    SSH_AUTH_SOCK GIT_ASKPASS KEYBOARD_LAYOUT MONKEY GIT_CONFIG_KEY_0 TOKEN_FILE \
                    XDG_SESSION_ID PYTHON_KEYRING_BACKEND PASSWORD_STORE_DIR DESKTOP_SESSION \
                    COREPACK_INTEGRITY_KEYS SORT_KEY CACHE_KEY KEY_SIZE TOKEN_TTL_SECONDS PASS_RATE \
                    AUTH_URL PROXY_BYPASS";
    for name in ordinary.split(' ') {
        assert!(!is_secret(name, VALUE), "{name}");
    }
    assert!(!is_secret("SKIP_AUTH", "true") && !is_secret("MAX_TOKENS", "4096"));
}

#[test]
fn a_value_tells_a_secret_by_its_form() {
    let token = "ghp_0123456789abcdefghij";
    for (value, parts) in [
        ("postgres://app:s3cr3t-pw@db/app", vec!["s3cr3t-pw"]),
        ("redis://:p@ss-word1@cache:6379", vec!["p@ss-word1"]),
        ("https://t0ken-t0ken@example.com/a", vec!["t0ken-t0ken"]),
        (
            "https://example.com/?api_key=k3y-k3y-k3y&a=1",
            vec!["k3y-k3y-k3y"],
        ),
        (
            "Server=db;Password=s3cr3t-pw;Pooling=true",
            vec!["s3cr3t-pw"],
        ),
        ("-Xmx1g -Ddb.password=s3cr3t-pw", vec!["s3cr3t-pw"]),
        ("Authorization: Bearer t0ken-t0ken", vec!["t0ken-t0ken"]),
        ("Authorization=Bearer t0ken-t0ken,a=b", vec!["t0ken-t0ken"]),
        ("AUTHORIZATION: basic eC1hY2Nlc3M6", vec!["eC1hY2Nlc3M6"]),
        (
            r#"{"user": "someone", "password": "s3cr3t-pw"}"#,
            vec!["s3cr3t-pw"],
        ),
        ("postgres://app:aB3/xYz9Qw@db/app", vec!["aB3/xYz9Qw"]),
        ("app:s3cr3t-pw@tcp(db:3306)/app", vec!["s3cr3t-pw"]),
        (token, vec![token]),
        ("postgres://app:postgres@db/app", vec![]),
    ] {
        assert!(is_secret("SETTING", value), "{value}");
        assert_eq!(recognizable_parts("SETTING", value), parts);
    }
    for value in [
        "ssh://git@example.com/a.git",
        "https://example.com/@scope/a",
        "http://localhost:4873/@scope/a",
        "The API uses Bearer authentication. Basic well-known things.",
        "npm_config_registry_for_all",
        "rs=0:*.key=01;35:*.pat=00;36",
        "() { local key=$first_argument; }",
        "ASIA_PACIFIC_NORTH_EAST",
    ] {
        assert!(!is_secret("SETTING", value), "{value}");
    }
}

#[test]
fn a_short_value_a_number_and_a_plain_word_are_secrets_that_cannot_be_recognized() {
    for value in ["pw-12", "1234567890", "postgres", "Changeme", "PASSWORD"] {
        assert!(is_secret("DB_PASSWORD", value));
        assert_eq!(recognizable_parts("DB_PASSWORD", value), [""; 0]);
    }
    for value in ["hunter22", "correcthorsebatterystaple", "qWxZrTyU"] {
        assert!(recognizable_parts("DB_PASSWORD", value).contains(&value));
    }
}

#[test]
fn a_key_file_is_recognized_line_by_line() {
    let key = "-----BEGIN PRIVATE KEY-----\nMIIEvQ1BADAN\nBgkqhkiG9w0B\n-----END PRIVATE KEY-----";
    let parts = recognizable_parts("DEPLOY", key);
    assert!(parts.contains(&"MIIEvQ1BADAN") && parts.contains(&"BgkqhkiG9w0B"));
}

#[test]
fn in_a_config_the_names_of_variables_and_paths_are_no_secrets() {
    let config = json!({
        "env": {"DB_PASSWORD": "short", "REGION": "north"},
        "args": ["--token", VALUE],
        "url": "https://me:pw@example.com",
        "env_key": "PROVIDER_API_KEY",
        "bearer_token_env_var": "TRACKER_TOKEN",
        "env_http_headers": {"Authorization": "TRACKER_TOKEN"},
        "filesystem": {"/home/me/.aws/credentials": "deny"},
        "cli_auth_credentials_store": "ephemeral",
    });
    let entries = secret_entries("a.b", &config);
    let mut paths: Vec<_> = entries.iter().map(|entry| entry.path.join(".")).collect();
    paths.sort();
    assert_eq!(paths, ["a.b.args", "a.b.env.DB_PASSWORD", "a.b.url"]);
}

#[cfg(feature = "tasks")]
#[test]
fn a_quoted_url_loses_its_login_and_nothing_else() {
    let message = "no Password for 'http://t0ken@host': see https://a/b@c or me@host";
    let expected = "no Password for 'http://host': see https://a/b@c or me@host";
    assert_eq!(without_logins(message), expected);
}
