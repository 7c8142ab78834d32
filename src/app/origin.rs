//! The origins that an app names as allowed, for CORS and for WebSockets.

use http::Uri;

/// Spells an origin as browsers send it: in lower case, with no final slash and no default port.
/// `*` stays as it is. Text that no browser's `Origin` could equal is an error.
pub(crate) fn parse_origin(text: &str) -> Result<String, String> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_origin = origin.parse::<Uri>().is_ok_and(|uri| {
        let bare = uri.scheme().zip(uri.authority()).map(|(it, host)| format!("{it}://{host}"));
        bare.as_ref() == Some(&origin)
            && !origin.contains(['*', '@', ','])
            && !matches!(uri.scheme_str(), Some("ws" | "wss"))
    });
    if !is_origin && origin != "*" {
        return Err(format!(
            "origin {text:?} is not valid; write each like https://app.example.com, with no path \
             and no wildcard"
        ));
    }
    let default_port = match origin.split_once(':') {
        Some(("https", _)) => ":443",
        Some(("http", _)) => ":80",
        _ => "",
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into())
}
