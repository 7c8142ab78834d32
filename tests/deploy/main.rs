//! The main job: replicas are replaced under load, and no request fails.

mod haproxy;
mod links;
mod package;
mod rollout;
