//! Takes orders over HTTP and ships them in the background. Replicas share one SQLite file.

mod api;
mod audit;
mod guards;
mod packer;
mod store;

use std::env;
use std::process::{ExitCode, Termination};

use lameduck::{Config, Lifecycle, Logger, Report, Result, Server};
use store::Store;

fn main() -> Result<ExitCode> {
    let logger = Logger::from_env()?;
    log::set_max_level(logger.max_level());
    log::set_boxed_logger(Box::new(logger))?;

    let database = env::var("ORDERS_DB").ok().filter(|path| !path.is_empty());
    let database = database.as_deref().unwrap_or("orders.db");
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => serve(database).map(Report::report),
        [command, accepted] if command == "audit" => audit::run(database, accepted),
        _ => Err("usage: orders [audit ACCEPTED]".into()),
    }
}

/// A variable without the spaces and quotes that files leave around it. If it is empty, it is unset.
fn setting(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().trim_matches(['"', '\'']).to_owned();
    (!value.is_empty()).then_some(value)
}

fn serve(database: &str) -> Result<Report> {
    let rate = setting("ORDERS_RATE").as_deref().unwrap_or("1000").parse();
    let rate = rate.map_err(|_| "ORDERS_RATE is not a count of requests a second; write 100")?;
    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    life.drain_on_signals()?;

    // Starting: the probes are answered, so a long migration gets nobody restarted.
    let server = Server::bind(&config, &life)?;
    let store = Store::open(database)?;
    log::info!("{} orders wait to be shipped", store.backlog()?);

    // This runs when the last request has been answered and the last packer has let go.
    let closing = store.clone();
    life.on_stop("database", move |_| closing.close());

    server.serve(api::routes(store.clone(), setting("ORDERS_TOKEN"), rate))?;
    packer::start(&life, &store)?;
    Ok(life.wait())
}
