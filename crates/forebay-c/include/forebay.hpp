// Forebay for C++17. forebay/cuda.hpp and forebay/colvars.hpp are included apart, since they need other headers.
#pragma once

#include "forebay/allocator.hpp"
#include "forebay/arena.hpp"
#include "forebay/buffer.hpp"
#include "forebay/kernel.hpp"
#include "forebay/stream.hpp"
