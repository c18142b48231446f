/// Pulls allocate for every row, on one thread, and free on another; the system allocator is slow at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Memory that is handed back between batches must be faulted in again, which costs a pull 3%.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    sfair::run()
}
