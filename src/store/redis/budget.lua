-- Budgets.  The hash "budget:ACCOUNT" has "spent", "held", and for each task:
--
--     hold:TASK            the amount, and the worker that holds it
--     row:WORKER TASK      the ledger's row, then its name, to book if it dies
--     booked:WORKER TASK   the same once booked, as the worker may come back
--
-- "holds:WORKER" names the holds to book if that worker dies.
--
-- reserve  in:  account, task id, timeout, amount, budget, lease, and the name
--               of a row; the row, or nothing
--          out: OK or CONFLICT, each with spent and held
--
-- Lua's numbers have 53 bits, so an amount is eight bytes, added in halves.

local batch = ...

local call, pack, parse = redis.call, struct.pack, struct.unpack
local prefix, lifetime = batch.prefix, batch.part("lifetime")

local OK, CONFLICT = "\0", "\3"
local ZERO = "\0\0\0\0\0\0\0\0"

local budget = {}

-- Adds or, with a sign of -1, subtracts; stops at zero and at the largest.
local function add(a, b, sign)
    local high, low = parse(">I4I4", a)
    local b_high, b_low = parse(">I4I4", b)

    low = low + sign * b_low
    high = high + sign * b_high + math.floor(low / 2 ^ 32)

    if high >= 2 ^ 31 then
        return "\127\255\255\255\255\255\255\255"
    end

    return high < 0 and ZERO or pack(">I4I4", high, low % 2 ^ 32)
end

local function exceeds(a, b)
    return add(a, b, -1) ~= ZERO
end

local function hold_name(account, id)
    return pack(">I4c0I4c0", #account, account, #id, id)
end

-- Returns the key, what is spent, what other tasks hold, who holds for this
-- task, and the field "extra".
local function open(account, id, extra)
    local key = prefix .. "budget:" .. account
    local got = call("HMGET", key, "spent", "held", "hold:" .. id, extra or "")
    local hold = got[3]

    return key, got[1] or ZERO, add(got[2] or ZERO, hold or ZERO, -1),
           hold and hold:sub(9), got[4]
end

-- Books a hold's row or, with a sign of -1, takes it back.  Returns what is
-- spent then.
local function book(spent, entry, sign)
    local cost = entry:sub(49, 56)

    batch.part("ledger").add(entry:sub(65), entry:sub(1, 64), sign)

    return add(spent, cost, sign)
end

function budget.reserve(fields, position, row)
    local account, id, timeout, amount, most, lease, at =
        parse(">I4c0I4c0I6c8c8I6", fields, position)

    local key, spent, held, holder = open(account, id)
    local used = add(spent, held, 1)

    if not exceeds(most, used) or exceeds(amount, add(most, used, -1)) then
        return CONFLICT .. spent .. held
    end

    call("HSET", key, "held", add(held, amount, 1),
         "hold:" .. id, amount .. batch.me,
         "row:" .. batch.me .. id, row .. fields:sub(at))
    lifetime.set(key, timeout)

    if holder and holder ~= batch.me then
        call("HDEL", key, "row:" .. holder .. id)
        call("SREM", prefix .. "holds:" .. holder, hold_name(account, id))
    end

    call("SADD", prefix .. "holds:" .. batch.me, hold_name(account, id))
    call("ZADD", prefix .. "leases", "NX", batch.now() + lease, batch.me)

    return OK .. spent .. held
end

function budget.settle(account, id, amount, timeout)
    local booking = "booked:" .. batch.me .. id
    local key, spent, held, holder, booked = open(account, id, booking)

    if booked then
        call("HDEL", key, booking)
        spent = book(spent, booked, -1)
    end

    call("HSET", key, "spent", add(spent, amount, 1), "held", held)
    lifetime.set(key, timeout)

    if holder then
        call("HDEL", key, "hold:" .. id, "row:" .. holder .. id)
    end

    call("SREM", prefix .. "holds:" .. (holder or batch.me),
         hold_name(account, id))
end

local function release(name, worker)
    local account, id = parse(">I4c0I4c0", name)
    local row = "row:" .. worker .. id
    local key, spent, held, holder, entry = open(account, id, row)

    if holder ~= worker then
        return
    end

    call("HDEL", key, "hold:" .. id, row)
    call("HSET", key, "held", held)

    if entry and entry ~= "" then
        call("HSET", key, "spent", book(spent, entry, 1),
             "booked:" .. worker .. id, entry)
    end
end

-- Books some of a dead worker's holds; returns whether none is left.
function budget.release_all(worker, most)
    local names = call("SPOP", prefix .. "holds:" .. worker, most)

    for _, name in ipairs(names) do
        batch.try(release, name, worker)
    end

    batch.work = batch.work + 10 * #names

    return #names < most
end

return budget
