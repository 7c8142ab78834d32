//! Ports for a replica. They stay reserved from before the replica binds them until the load
//! balancer has stopped sending to them.

use std::net::{Ipv4Addr, SocketAddr};
use std::{io, process};

use socket2::{Domain, Socket, Type};

use crate::error::Result;

/// Blocks of three ports, below Kubernetes' node ports and those that kernels hand out unasked.
const FIRST: u32 = 21_000;
const BLOCKS: u32 = 3_000;

#[derive(Debug)]
pub struct Ports {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    /// The listener on `address`, if the drill holds it for the replicas as systemd would.
    pub listener: Option<Socket>,
    /// The block's first port, held to keep other replicas and other drills off the rest.
    _claim: Socket,
}

impl Ports {
    pub fn claim() -> Result<Self> {
        let mut blocks = (0..BLOCKS).map(|tried| (process::id() + tried) % BLOCKS);
        let ports = blocks.find_map(|block| Self::try_claim((FIRST + 3 * block) as u16));
        ports.ok_or_else(|| format!("cannot bind a port on 127.0.0.1 from {FIRST} up").into())
    }

    fn try_claim(first: u16) -> Option<Self> {
        let [claim, address, admin_address] =
            [first, first + 1, first + 2].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let ports = Self { _claim: bind(claim)?, address, admin_address, listener: None };
        bind(address).and(bind(admin_address)).and(Some(ports))
    }

    pub fn listen(&mut self) -> io::Result<()> {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        listener.set_reuse_address(true)?;
        listener.bind(&self.address.into())?;
        // As in systemd, the backlog is the largest that the kernel allows.
        listener.listen(i32::MAX)?;
        self.listener = Some(listener);
        Ok(())
    }

    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("PORT", self.address.port().to_string()),
            ("LAMEDUCK_ADDR", self.address.to_string()),
            ("LAMEDUCK_ADMIN_ADDR", self.admin_address.to_string()),
        ]
    }
}

/// Binds without `SO_REUSEADDR`, since a server may do so too.
fn bind(address: SocketAddr) -> Option<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
    socket.bind(&address.into()).ok().map(|()| socket)
}
