// The header and the class that the manual's engine derives from.
#pragma once

#include "../colvars_stand_in.hpp"

using colvarproxy = colvarproxy_gpu;
