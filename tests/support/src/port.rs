//! A loopback port that is kept for one use.

use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// Bound but not listening: it refuses connections and the system gives it to nobody else, yet a
/// server that is told its number can listen on it, as often as it is restarted.
pub struct Port {
    pub addr: SocketAddr,
    _socket: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { addr: socket.local_addr().unwrap().as_socket().unwrap(), _socket: socket }
    }
}
