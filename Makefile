JOBS ?= 1

.PHONY: dev

# Builds, and puts the library and the executable in the package. Renaming spares running processes.
dev:
	cmake -S . -B build/dev
	cmake --build build/dev -j $(JOBS)
	for file in build/dev/libgradsan.so build/dev/gradsan; do \
	    [ -e $$file ] || continue; \
	    cp $$file build/dev/staged && mv -f build/dev/staged python/gradsan/$${file##*/}; \
	done
