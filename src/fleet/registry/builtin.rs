//! Chooses a built-in registry by its URL.

use std::io;
use std::sync::Arc;

use super::api::Registry;
use super::consul::Consul;
use super::eureka::Eureka;
use super::nacos::Nacos;
use super::url::{self, Url};

/// The client for a registry URL, as `LAMEDUCK_REGISTRY` takes it. Nothing is sent yet.
///
/// ```
/// let consul = lameduck::fleet::registry("consul://127.0.0.1:8500")?;
/// let eureka = lameduck::fleet::registry("eureka+https://user:secret@eureka.example.com")?;
/// let nacos = lameduck::fleet::registry("nacos://nacos.example.com?namespace=staging")?;
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
///
/// Says what is wrong with the URL without quoting it, since it may hold credentials.
pub fn registry(url: &str) -> io::Result<Arc<dyn Registry>> {
    let mut url = Url::parse(url)?;
    let registry: Arc<dyn Registry> = match url.kind.as_str() {
        "consul" => Arc::new(Consul::new(&mut url)?),
        "eureka" => Arc::new(Eureka::new(&mut url)?),
        "nacos" => Arc::new(Nacos::new(&mut url)?),
        _ => return Err(url::unknown_kind()),
    };
    url.refuse_unused_options()?;
    Ok(registry)
}
