"""The operating system alone: CPUID, executable pages, threads, calls and caches. Private."""
