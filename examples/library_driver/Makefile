CORE = ../../core

liblibrary.so: library_driver.c library.h
	$(CC) -O2 -std=c11 -fPIC -fvisibility=hidden -shared -pthread -I$(CORE)/abi -I$(CORE)/_npukit/template -o $@ $< -lm
