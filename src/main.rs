/// The database driver allocates many times for each row; with the system allocator, a pull takes a tenth longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Memory that is handed back between batches must be faulted in again, which costs a pull 3%.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    sfair::run()
}
