//! The promises that the compiler can check: the released API stays, and imports point one way.

mod imports;
mod layers;
mod v0_1;
