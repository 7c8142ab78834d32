//! What must hold for any input. Each check reads its case from arbitrary bytes, and panics if a
//! promise is broken. The tests below feed them seeded bytes, and the targets in `fuzz/` guided ones.
//!
//! Those of HTTP/1, HTTP/2 and WebSocket talk to the real server, in the simulation. No normal build has this module.

mod chunked;
mod connection;
#[cfg(feature = "http2")]
pub(crate) mod frames;
#[cfg(feature = "http2")]
mod http2;
mod routing;
mod settings;
mod tape;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "websocket")]
mod websocket;
mod wire;

pub use chunked::chunked;
pub use connection::connection;
#[cfg(feature = "http2")]
pub use http2::http2;
pub use routing::routing;
pub use settings::settings;
#[cfg(feature = "tls")]
pub use tls::tls;
#[cfg(all(test, feature = "websocket"))]
pub(crate) use websocket::HANDSHAKE;
#[cfg(feature = "websocket")]
pub use websocket::websocket;

#[cfg(test)]
mod tests {
    fn holds(check: fn(&[u8]), cases: u64) {
        for seed in 0..cases {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut case = vec![0; rng.usize(..400)];
            rng.fill(&mut case);
            assert!(std::panic::catch_unwind(|| check(&case)).is_ok(), "with the seed {seed}");
        }
    }

    #[test]
    fn each_request_gets_one_answer_however_it_is_split_and_whenever_a_drain_begins() {
        holds(super::connection, 1000);
    }

    #[test]
    #[cfg(feature = "http2")]
    fn each_stream_that_follows_a_preface_is_answered_however_it_is_split_or_drained() {
        holds(super::http2, 500);
    }

    #[test]
    #[cfg(feature = "tls")]
    fn tls_carries_each_byte_once_from_the_handshake_to_the_close() {
        holds(super::tls, 300);
    }

    #[test]
    #[cfg(feature = "websocket")]
    fn a_websocket_gets_each_message_that_follows_its_handshake_however_they_are_split() {
        holds(super::websocket, 1000);
    }

    #[test]
    fn a_chunked_body_has_one_reading() {
        holds(super::chunked, 5000);
    }

    #[test]
    fn a_path_reaches_the_most_specific_route_that_matches_it() {
        holds(super::routing, 5000);
    }

    #[test]
    fn settings_are_consistent_or_refused_by_name() {
        holds(super::settings, 5000);
    }
}
