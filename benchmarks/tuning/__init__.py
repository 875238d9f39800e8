"""Choose the methods' tuning constants, and measure what each tuning step contributes.

Both scripts use one replicate of each drawn design below `FIRST_HELD_OUT`. A constant is named by
its path below `nnsurv_sim.methods`, as `package.module.NAME`. Neither script edits the source.
"""
