//! What runs the process, and how that stops it by default.

use std::os::unix::process::parent_id;
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, process};

use super::env::HANDOVER_VARIABLE;

/// The names of programs that are a container's process 1 only to pass signals on to their child.
/// `docker run --init` runs tini as `docker-init`, and Podman runs catatonit as `podman-init`.
const INITS: [&str; 6] =
    ["docker-init", "tini", "tini-static", "podman-init", "catatonit", "dumb-init"];

/// What runs the process.
///
/// A process can't ask how long it has between the stop signal and SIGKILL. So a drain assumes the
/// platform's default, unless [`Config::grace`](crate::Config::grace) is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// Kubernetes: SIGTERM, and 30 s.
    Kubernetes,
    /// systemd: SIGTERM, and 90 s.
    Systemd,
    /// Docker or Podman: SIGTERM, and 10 s.
    Docker,
    /// supervisord: SIGTERM, and 10 s.
    Supervisord,
    /// Fly.io: SIGINT, and 5 s.
    Fly,
    /// Nomad: SIGINT or SIGTERM, depending on the task's driver, and 5 s.
    Nomad,
    /// Google Cloud Run: SIGTERM, and 10 s.
    CloudRun,
    /// Any other platform, or a terminal. Nothing is assumed, and setting it turns off the
    /// notifications to systemd.
    None,
}

impl Platform {
    /// The time from the stop signal to SIGKILL, unless the user has changed it on the platform.
    pub(crate) fn default_grace(self) -> Option<Duration> {
        let seconds = match self {
            Self::Systemd => 90,
            Self::Kubernetes => 30,
            Self::Docker | Self::Supervisord | Self::CloudRun => 10,
            Self::Fly | Self::Nomad => 5,
            Self::None => return None,
        };
        Some(Duration::from_secs(seconds))
    }

    /// Whether SIGINT is the platform's way to stop a process, and not a person's Ctrl-C.
    pub(crate) fn stops_with_sigint(self) -> bool {
        matches!(self, Self::Fly | Self::Nomad)
    }

    /// Reads a name in any letter case, with or without punctuation.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase().replace(['-', '_', '.', ' '], "") {
            "kubernetes" | "k8s" => Self::Kubernetes,
            "systemd" => Self::Systemd,
            "docker" | "podman" => Self::Docker,
            "supervisord" | "supervisor" => Self::Supervisord,
            "fly" | "flyio" => Self::Fly,
            "nomad" => Self::Nomad,
            "cloudrun" => Self::CloudRun,
            "none" | "off" => Self::None,
            _ => return None,
        })
    }

    /// Tells the platform from the variables that it sets.
    ///
    /// Platforms nest, so the order matters. supervisord comes first, because it is what signals
    /// the process even inside a container. Knative sets Cloud Run's variable on Kubernetes too.
    pub(super) fn detect(variables: &[(String, String)], is_container_init: fn() -> bool) -> Self {
        let value = |wanted| variables.iter().find(|(name, _)| name == wanted).map(|(_, v)| v);
        let has = |name| value(name).is_some();
        // Every process of a desktop session inherits these two, so they must name this one.
        let names_us = |name| value(name).is_some_and(|id| id.parse() == Ok(process::id()));
        // Whatever a unit's process starts inherits `NOTIFY_SOCKET`. The successor in a reload is
        // the unit's own all the same, unless its predecessor has passed on a 0 to say otherwise.
        let is_descendant = value("SYSTEMD_EXEC_PID").is_some_and(|id| {
            id == "0" || !(names_us("SYSTEMD_EXEC_PID") || has(HANDOVER_VARIABLE))
        });
        if has("SUPERVISOR_ENABLED") {
            Self::Supervisord
        } else if has("KUBERNETES_SERVICE_HOST") {
            Self::Kubernetes
        } else if has("K_SERVICE") {
            Self::CloudRun
        } else if has("FLY_APP_NAME") {
            Self::Fly
        } else if has("NOMAD_ALLOC_ID") {
            Self::Nomad
        } else if has("ECS_CONTAINER_METADATA_URI_V4") {
            // Amazon ECS runs Docker containers, but gives them the 30 s that are assumed anyway.
            Self::None
        } else if is_container_init() {
            Self::Docker
        } else if (has("NOTIFY_SOCKET") && !is_descendant)
            || names_us("LISTEN_PID")
            || names_us("SYSTEMD_EXEC_PID")
        {
            Self::Systemd
        } else {
            Self::None
        }
    }
}

/// Whether a Docker or Podman container's stop signal is meant for this process: it is process 1, or
/// the child of one of the [`INITS`]. The marker file alone proves nothing, because a shell or a CI
/// job in a container sees it too.
pub(super) fn is_container_init() -> bool {
    let is_init = |name: String| INITS.contains(&name.trim_end());
    (process::id() == 1
        || parent_id() == 1 && fs::read_to_string("/proc/1/comm").is_ok_and(is_init))
        && ["/.dockerenv", "/run/.containerenv"].iter().any(|f| Path::new(f).exists())
}

impl fmt::Display for Platform {
    /// The name that `LAMEDUCK_PLATFORM` takes.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubernetes => "kubernetes",
            Self::Systemd => "systemd",
            Self::Docker => "docker",
            Self::Supervisord => "supervisord",
            Self::Fly => "fly",
            Self::Nomad => "nomad",
            Self::CloudRun => "cloud-run",
            Self::None => "none",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(names: &[&str], value: &str, is_container_init: fn() -> bool) -> Platform {
        let variables: Vec<_> = names.iter().map(|&name| (name.into(), value.into())).collect();
        Platform::detect(&variables, is_container_init)
    }

    #[test]
    fn the_platform_that_sends_the_signal_is_the_one_detected() {
        for (names, platform) in [
            (&[][..], Platform::Docker),
            (&["KUBERNETES_SERVICE_HOST", "K_SERVICE"], Platform::Kubernetes),
            (&["KUBERNETES_SERVICE_HOST", "SUPERVISOR_ENABLED"], Platform::Supervisord),
            (&["K_SERVICE"], Platform::CloudRun),
            (&["FLY_APP_NAME"], Platform::Fly),
            (&["NOMAD_ALLOC_ID"], Platform::Nomad),
            (&["ECS_CONTAINER_METADATA_URI_V4"], Platform::None),
        ] {
            assert_eq!(detect(names, "1", || true), platform, "{names:?}");
            assert_eq!(Platform::from_name(&platform.to_string()), Some(platform));
        }
    }

    #[test]
    fn a_process_that_only_inherits_the_notify_socket_is_not_under_systemd() {
        let (inherited, other) = (["NOTIFY_SOCKET", "SYSTEMD_EXEC_PID"], "4294967295");
        let successor = ["NOTIFY_SOCKET", "SYSTEMD_EXEC_PID", HANDOVER_VARIABLE];
        assert_eq!(detect(&inherited[..1], other, || false), Platform::Systemd);
        assert_eq!(detect(&inherited, other, || false), Platform::None);
        assert_eq!(detect(&successor, other, || false), Platform::Systemd);
        assert_eq!(detect(&successor, "0", || false), Platform::None);
    }

    #[test]
    fn systemds_variables_count_only_in_the_process_that_they_name() {
        for name in ["LISTEN_PID", "SYSTEMD_EXEC_PID"] {
            assert_eq!(detect(&[name], &process::id().to_string(), || false), Platform::Systemd);
            assert_eq!(detect(&[name], "0", || false), Platform::None);
        }
    }
}
