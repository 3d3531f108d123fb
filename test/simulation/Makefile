# A module for tests only: test/t/simulation.pl builds and loads it.  Nothing installs it.

HERE := $(dir $(firstword $(MAKEFILE_LIST)))
SRC := $(HERE)../../src
SOURCES := $(wildcard $(HERE)*.c $(SRC)/scheduler/*.c) $(SRC)/base/rangeset.c $(SRC)/reader/holds.c

MODULE_big = simulation
OBJS = $(notdir $(SOURCES:.c=.o))
PG_CPPFLAGS = -I$(SRC) -fvisibility=hidden
PG_CFLAGS = -Wno-declaration-after-statement
override with_llvm = no

vpath %.c $(sort $(dir $(SOURCES)))

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(HERE)*.h $(SRC)/*.h $(SRC)/*/*.h)
