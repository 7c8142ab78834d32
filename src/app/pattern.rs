//! The syntax of route patterns.

use std::collections::BTreeSet;

use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::app::{Parameter, normalize_path};

/// Accepts only the documented patterns, so that the matcher can be replaced.
pub(super) fn check_syntax(path: &str) -> Result<(), String> {
    let is_valid = |segment: &str| match segment.strip_prefix('{').and_then(|s| s.strip_suffix('}'))
    {
        Some(name) => {
            let name = name.strip_prefix('*').unwrap_or(name);
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        }
        None => {
            !segment.contains(['{', '}', '<', '>', '?', '#']) && !segment.starts_with([':', '*'])
        }
    };
    (path.starts_with('/') && path.split('/').all(is_valid)).then_some(()).ok_or_else(|| {
        format!("the route {path:?} is not valid; write it like /users/{{id}} or /files/{{*rest}}")
    })
}

/// Checks a whole pattern, with the prefixes of the routers around it.
pub(super) fn check_parameters(pattern: &str) -> Result<(), String> {
    // The matcher panics past 25, and a fallback adds one.
    const MAX_PARAMETERS: usize = 24;
    let mut names = BTreeSet::new();
    for parameter in pattern.split('/').filter(|segment| segment.starts_with('{')) {
        let name = parameter.trim_matches(['{', '*', '}']);
        if !names.insert(name) {
            return Err(format!("the route {pattern} has two parameters called `{name}`"));
        } else if names.len() > MAX_PARAMETERS {
            return Err(format!("the route {pattern} has more than {MAX_PARAMETERS} parameters"));
        }
    }
    Ok(())
}

/// A pattern in the spelling of a request's path, since paths are matched before they are decoded.
pub(super) fn as_sent(pattern: &str) -> String {
    let encoded = utf8_percent_encode(pattern, &const { CONTROLS.add(b' ') }).to_string();
    normalize_path(&encoded).into_owned()
}

/// The whole pattern of a route at `path` in a router at `prefix`, which has no final slash.
pub(super) fn join(prefix: &str, path: &str) -> String {
    match path {
        "/" if !prefix.is_empty() => prefix.into(),
        path => format!("{prefix}{path}"),
    }
}

/// The parameters of a pattern that has been checked.
pub(super) fn parameters(pattern: &str) -> Vec<Parameter> {
    let parameter = |(segment, text): (usize, &str)| {
        let name = text.strip_prefix('{')?.strip_suffix('}')?;
        let takes_rest = name.starts_with('*');
        Some(Parameter { name: name.trim_start_matches('*').into(), segment, takes_rest })
    };
    pattern.split('/').enumerate().filter_map(parameter).collect()
}
