//! The CLI's own words for a failure get the right reason.

use codex_supervisor::{ErrorKind, FailureReason};

use crate::rig::{Rig, lacks};

/// Has the model refuse with each status and code in turn.
async fn assert_reasons(cases: &[(&str, FailureReason)]) {
    let rig = Rig::new();
    // Only a custom provider can switch off the CLI's own retries, which take seconds.
    let config = format!(
        "model_provider = 'scripted'\n\
         [model_providers.scripted]\n\
         name = 'Scripted'\n\
         base_url = '{}'\n\
         request_max_retries = 0\n\
         stream_max_retries = 0\n",
        rig.model.url()
    );
    rig.write_in_home("config.toml", &config);
    for (refusal, reason) in cases {
        let prompt = format!("refuse {refusal}");
        let error = rig.thread().run(prompt).await.unwrap_err();
        assert_eq!(error.reason(), Some(*reason), "{refusal}: {error:?}");
    }
}

#[tokio::test]
async fn a_status_has_the_reason_of_its_class() {
    assert_reasons(&[
        ("400 anything", FailureReason::BadRequest),
        ("400 content_policy_violation", FailureReason::Refused),
        ("402 anything", FailureReason::UsageLimit),
        ("408 anything", FailureReason::Unavailable),
        ("413 anything", FailureReason::BadRequest),
        ("429 usage_not_included", FailureReason::UsageLimit),
        ("502 invalid_request_error", FailureReason::Unavailable),
    ])
    .await;
}

#[tokio::test]
async fn a_429_that_is_no_rate_limit_has_its_own_reason() {
    if lacks("wording for spend limits and flex capacity", 169) {
        return;
    }
    assert_reasons(&[
        ("429 flex_unavailable", FailureReason::Unavailable),
        (
            "429 project_spend_limit_exceeded",
            FailureReason::UsageLimit,
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_login_of_the_wrong_kind_is_unauthorized_at_start_up() {
    let rig = Rig::new();
    rig.write_in_home("config.toml", "forced_login_method = 'chatgpt'\n");
    let error = rig.thread().run("hello").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.reason()),
        (ErrorKind::Exit, Some(FailureReason::Unauthorized)),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_config_error_names_its_cause_and_its_place() {
    let rig = Rig::new();
    let cases = [
        ("model = 'a'\nmodel = 'b'", "duplicate key", "config.toml:2"),
        ("[mcp_servers.notes]", "invalid transport", "notes"),
    ];
    for (config, cause, place) in cases {
        rig.write_in_home("config.toml", config);
        let message = rig.thread().run("hello").await.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert!(message.contains(place), "{message}");
    }
}
