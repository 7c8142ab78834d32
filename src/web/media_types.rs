//! The `Content-Type` of a file. It is sent with `nosniff`, so a browser refuses a script or a style
//! sheet that has the wrong one.

use std::path::Path;

/// What build tools emit and `mime_guess` lacks, or knows only by a name that is out of use.
const CORRECTIONS: &[(&str, &str)] = &[
    ("cjs", "text/javascript"),
    ("ktx2", "image/ktx2"),
    ("m3u8", "application/vnd.apple.mpegurl"),
    ("m4a", "audio/mp4"),
    ("m4s", "video/iso.segment"),
    ("map", "application/json"),
    ("mjs", "text/javascript"),
    ("otf", "font/otf"),
    ("rsc", "text/x-component"),
    ("ts", "video/mp2t"),
    ("woff", "font/woff"),
    // As text it would get a charset, which overrules the encoding that the file declares.
    ("xml", "application/xml"),
    ("yaml", "application/yaml"),
    ("yml", "application/yaml"),
];

/// Files of `/.well-known` that are JSON and have no extension.
const JSON_NAMES: &[&str] = &[
    "apple-app-site-association",
    "oauth-authorization-server",
    "oauth-protected-resource",
    "openid-configuration",
    "webauthn",
];

pub(super) fn content_type(path: &Path) -> String {
    let corrected = CORRECTIONS.iter().find(|(extension, _)| has_extension(path, extension));
    let media_type = match corrected {
        Some((_, media_type)) => media_type,
        None if JSON_NAMES.iter().any(|name| path.ends_with(name)) => "application/json",
        None => mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream"),
    };
    let charset = if media_type.starts_with("text/") { "; charset=utf-8" } else { "" };
    format!("{media_type}{charset}")
}

/// Whether the file is of its content type only once it has been decompressed.
pub(super) fn is_gzipped(path: &Path) -> bool {
    has_extension(path, "svgz")
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
