"""Running agents: posts, the dispatcher, jobs, Stop and waiting."""
