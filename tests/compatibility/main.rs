//! The promises that the compiler can check: the released API stays, and imports point one way.

mod imports;
mod layers;
#[macro_use]
mod v0_1;
mod v0_1_1;
