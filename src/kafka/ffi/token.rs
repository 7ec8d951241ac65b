//! Gives a client its OAUTHBEARER token. The crate's hook takes no extensions, and never runs for an admin client.

use std::ffi::CString;

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use tracing::warn;

use crate::kafka::tokens::Token;

pub fn set_token(client: &Client<impl ClientContext>, token: &Token) {
    let c_string = |text: &String| CString::new(text.as_str()).unwrap_or_default();
    let (value, principal) = (c_string(&token.value), c_string(&token.principal));
    let extensions: Vec<_> = token.extensions.iter().map(c_string).collect();
    let mut extensions: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    // librdkafka's reason can quote the token, so it is not shown.
    let mut reason = [0; 256];
    // SAFETY: every pointer is valid for the call, which copies what it keeps.
    let outcome = unsafe {
        rd::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires_ms,
            principal.as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    if outcome != rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
        warn!("the OIDC token cannot be used; check sasl.mechanism=OAUTHBEARER and sasl.oauthbearer.extensions");
    }
}
