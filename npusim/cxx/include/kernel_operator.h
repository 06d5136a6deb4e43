// Ascend C for npusim. Every call only hands its arguments to the simulator's Python instructions.
#pragma once
#include "npusim/dialect.h"
#include "npusim/constants.h"
#include "npusim/generated_types.h"
#include "npusim/tensors.h"
#include "npusim/generated_instructions.h"
#include "npusim/calls.h"
#include "npusim/entry.h"
