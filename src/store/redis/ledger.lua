-- The usage ledger.  "usage:DAY" is everyone's and "usage:DAY:OWNER" one
-- caller's; both map a route, the labels of a provider and a model, to a row.
-- "usage:days" scores each day by its number of callers' rows, and
-- "usage:owners:DAY" has that day's owners in the order of their first rows.
--
-- charge  in:  account and, if there is one, task id, timeout and amount;
--              day, owner, route; the row
--         out: OK
-- usage   in:  first day, last day, owner, by_owner, position
--         out: { OK and more, then each row after its day and route }; by owner,
--              { OK, more, partial and where to go on, then each row after its
--              day, owner and route }
--
-- A row is eight 64-bit figures, of which a stored one may lack the last.  Lua's
-- numbers have 53 bits, so they are added in halves.  The charges of a batch are
-- added up first and written once.

local batch = ...

local call, parse = redis.call, struct.unpack
local usage = batch.prefix .. "usage:"

local ROW, ROW_SIZE = ">I4I4I4I4I4I4I4I4I4I4I4I4I4I4I4I4", 64
local ZERO = "\0\0\0\0\0\0\0\0"
local OTHER, OTHER_OWNER = "5:other5:other", "5:other"
local ROUTES_A_DAY, ROWS_A_REPLY, OWNERS_ROWS_A_REPLY = 1000, 20000, 1000

-- the callers' rows of a day up to which one more has its route, and its owner
local ROWS_A_DAY, OWNERS_A_DAY, BEARERS_A_DAY = 200000, 250000, 50000
local KEPT_DAYS = 367

local ledger = {}
local sums = {}

-- The halves of a row's figures, times "sign", plus those of "sum".
local function plus(sum, row, sign)
    local halves = { parse(ROW, #row < ROW_SIZE and row .. ZERO or row) }

    for i = 1, sign < 0 and 16 or 0 do
        halves[i] = -halves[i]
    end

    for i = 1, sum and 16 or 0 do
        halves[i] = halves[i] + sum[i]
    end

    return halves
end

local function write(key, route, old, sum)
    local row = old and plus(sum, old, 1) or { unpack(sum) }
    local any = 0

    for i = 1, 15, 2 do
        local low = row[i + 1] % 2 ^ 32
        local high = row[i] + (row[i + 1] - low) / 2 ^ 32

        if high >= 2 ^ 31 then
            high, low = 2 ^ 31 - 1, 2 ^ 32 - 1
        elseif high < 0 then
            high, low = 0, 0
        end

        row[i], row[i + 1], any = high, low, any + high + low
    end

    -- A booking that was taken back leaves no empty row.
    if any == 0 then
        call("HDEL", key, route)
        return
    end

    call("HSET", key, route, struct.pack(ROW, unpack(row, 1, 16)))

    if not old then
        batch.part("lifetime").set(key, KEPT_DAYS * 86400000)
    end
end

local function count_row(day)
    local days = usage .. "days"

    if call("ZINCRBY", days, "1", day) == "1" then
        for _, old in ipairs(call("ZRANGE", days, "0", "-1")) do
            if call("EXISTS", usage .. old) == 0 then
                call("ZREM", days, old)
            end
        end
    end
end

-- Puts an owner on a day's list, unless it is there.
function ledger.enlist(day, owner)
    local key = usage .. "owners:" .. day

    if call("ZSCORE", key, owner) then
        return
    end

    local count = call("ZCARD", key)

    call("ZADD", key, count, owner)

    if count == 0 then
        batch.part("lifetime").set(key, KEPT_DAYS * 86400000)
    end

    if owner == OTHER_OWNER then
        batch.warn("the ledger has no room for more callers today, so their "
                   .. 'usage is booked to "other"')
    end
end

-- The owner and the route that the day has room for.
local function admit(day, owner, route)
    local rows = tonumber(call("ZSCORE", usage .. "days", day)) or 0
    local bearer = owner:find("^%d+:bearer:")

    if rows < (bearer and BEARERS_A_DAY or ROWS_A_DAY) then
        return owner, route
    end

    if not bearer and rows < OWNERS_A_DAY
       or call("EXISTS", usage .. day .. ":" .. owner) == 1
    then
        return owner, OTHER
    end

    return OTHER_OWNER, OTHER
end

local function record(day, owner, route, sum)
    local key = usage .. day
    local old = call("HGET", key, route)

    if not old and call("HLEN", key) >= ROUTES_A_DAY then
        route = OTHER
        old = call("HGET", key, route)
    end

    write(key, route, old, sum)

    old = call("HGET", key .. ":" .. owner, route)

    if not old then
        owner, route = admit(day, owner, route)
        old = call("HGET", key .. ":" .. owner, route)
    end

    write(key .. ":" .. owner, route, old, sum)

    if not old then
        count_row(day)
        ledger.enlist(day, owner)
    end
end

function ledger.flush()
    local all = sums
    sums = {}

    for _, name in ipairs(all) do
        local day, owner, route = parse(">sI4c0I4c0", name)
        batch.try(record, day, owner, route, all[name])
    end
end

-- Adds a row or, with a sign of -1, takes it back.
function ledger.add(name, row, sign)
    if not sums[name] then
        sums[#sums + 1] = name
    end

    sums[name] = plus(sums[name], row, sign)
end

function ledger.charge(fields, position, row)
    local account, at = parse(">I4c0", fields, position)
    local repeated = batch.repeated()

    -- A repeat still releases the hold, which a repeated reserve has renewed.
    if account ~= "" then
        local id, timeout, amount
        id, timeout, amount, at = parse(">I4c0I6c8", fields, at)

        batch.part("budget").settle(account, id, repeated and ZERO or amount,
                                    timeout)
    end

    if row ~= "" and not repeated then
        ledger.add(fields:sub(at), row, 1)
    end

    return "\0"
end

-- Adds the rows of a hash to a reply, each after "opening".
local function add_rows(reply, key, opening)
    local rows = call("HGETALL", key)

    for i = 1, #rows, 2 do
        reply[#reply + 1] = opening .. rows[i] .. rows[i + 1]
    end

    batch.work = batch.work + 3 + #rows
end

-- "days" are the latest first, and the position is within the day "last".
local function by_owner(days, last, position)
    local listed = call("HGET", batch.prefix .. "lease:clock", "listed")
    local partial = (listed or #days == 0) and 0 or 1
    local reply, visited = { struct.pack("BBB", 0, 0, partial) }, 0

    for _, day in ipairs(days) do
        local at = day == last and position or 0
        local opening = struct.pack(">I6", day)

        repeat
            local owners = call("ZRANGE", usage .. "owners:" .. day,
                                string.format("%d", at),
                                string.format("%d", at + 199))

            for _, owner in ipairs(owners) do
                if math.max(#reply - 1, visited) >= OWNERS_ROWS_A_REPLY then
                    reply[1] = struct.pack(">BBBI6I6", 0, 1, partial, day, at)
                    return reply
                end

                add_rows(reply, usage .. day .. ":" .. owner, opening .. owner)
                at, visited = at + 1, visited + 1
            end
        until #owners < 200
    end

    return reply
end

function ledger.usage(fields, at)
    local from, to, owner, owners, position = parse(">I6I6I4c0BI6", fields, at)
    local reply, days = { "\0\0" }, {}

    ledger.flush()

    for _, day in ipairs(call("ZRANGE", usage .. "days", "0", "-1")) do
        if tonumber(day) >= from and tonumber(day) <= to then
            days[#days + 1] = tonumber(day)
        end
    end

    -- A reply that is cut keeps the latest days.
    table.sort(days, function(a, b) return a > b end)

    if owners == 1 then
        return by_owner(days, to, position)
    end

    for _, day in ipairs(days) do
        add_rows(reply, usage .. day .. (owner ~= "" and ":" or "") .. owner,
                 struct.pack(">I6", day))

        -- Redis reads a reply up to its first nil.
        if #reply - 1 > ROWS_A_REPLY then
            reply[1], reply[ROWS_A_REPLY + 2] = "\0\1", nil
            break
        end
    end

    return reply
end

return ledger
