//! The scenarios and protocols that can be named on the command line.

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Replace each replica, once its successor is ready
    Rolling,
    /// Remove all replicas but one, at once
    ScaleDown,
    /// Remove half of the replicas, and only then start their successors
    NodeDrain,
    /// SIGKILL one replica. Reports the loss; only --verify can fail it
    Evict,
    /// On one host: stop the server, then start it on the same port
    Restart,
    /// On one host: restart while the drill holds the socket, as systemd does
    SocketRestart,
    /// On one host: send --reload-signal
    Reload,
}

impl Scenario {
    pub const DEFAULTS: [Self; 4] = [Self::Rolling, Self::ScaleDown, Self::NodeDrain, Self::Evict];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rolling => "rolling",
            Self::ScaleDown => "scale-down",
            Self::NodeDrain => "node-drain",
            Self::Evict => "evict",
            Self::Restart => "restart",
            Self::SocketRestart => "socket-restart",
            Self::Reload => "reload",
        }
    }

    /// What it stands for, and what the drill does.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Rolling => "A new version: each replica is stopped once its successor is ready.",
            Self::ScaleDown => "Less capacity: all replicas but one are stopped at once.",
            Self::NodeDrain => "A machine is emptied: half are stopped, and only then replaced.",
            Self::Evict => "A crash, and no deploy: one replica is killed with no warning.",
            Self::Restart => "A lone server is stopped, and then started on the same port.",
            Self::SocketRestart => "A lone server is restarted while its socket is held open.",
            Self::Reload => "A lone server is told by a signal to replace itself.",
        }
    }

    /// Whether clients call one server directly, with no load balancer.
    pub fn is_on_one_host(self) -> bool {
        matches!(self, Self::Restart | Self::SocketRestart | Self::Reload)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    /// HTTP/1.1
    Http1,
    /// HTTP/2, by ALPN over TLS and by prior knowledge without it
    Http2,
    /// Server-sent events
    Events,
    /// WebSocket messages, each of which must be answered
    Websocket,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http1 => "HTTP/1.1",
            Self::Http2 => "HTTP/2",
            Self::Events => "event streams",
            Self::Websocket => "WebSocket",
        }
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Events | Self::Websocket)
    }
}
