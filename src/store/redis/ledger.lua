-- The usage ledger.  "usage:DAY" is everyone's and "usage:DAY:OWNER" one
-- caller's; both map a route, the labels of a provider and a model, to a row.
-- "usage:days" scores each day by its number of callers' rows.
--
-- charge  in:  account and, if there is one, task id, timeout and amount;
--              day, owner, route; the row
--         out: OK
-- usage   in:  first day, last day, owner
--         out: { OK and more, then each row after its day and route }
--
-- A row is seven 64-bit figures.  Lua's numbers have 53 bits, so they are added
-- in halves.  The charges of a batch are added up first and written once.

local batch = ...

local call, parse = redis.call, struct.unpack
local usage = batch.prefix .. "usage:"

local ROW = ">I4I4I4I4I4I4I4I4I4I4I4I4I4I4"
local OTHER = "5:other5:other"
local ROUTES_A_DAY, ROWS_A_DAY, ROWS_A_REPLY = 1000, 50000, 20000
local KEPT_DAYS = 367

local ledger = {}
local sums = {}

local function add(sum, row)
    local a, b, c, d, e, f, g, h, i, j, k, l, m, n = parse(ROW, row)

    sum[1], sum[2], sum[3], sum[4], sum[5], sum[6], sum[7] =
        sum[1] + a, sum[2] + b, sum[3] + c, sum[4] + d, sum[5] + e, sum[6] + f,
        sum[7] + g

    sum[8], sum[9], sum[10], sum[11], sum[12], sum[13], sum[14] =
        sum[8] + h, sum[9] + i, sum[10] + j, sum[11] + k, sum[12] + l,
        sum[13] + m, sum[14] + n
end

local function write(key, route, old, sum)
    local row = { unpack(sum) }

    if old then
        add(row, old)
    end

    for i = 1, 13, 2 do
        local high = row[i] + math.floor(row[i + 1] / 2 ^ 32)

        if high < 2 ^ 31 then
            row[i], row[i + 1] = high, row[i + 1] % 2 ^ 32
        else
            row[i], row[i + 1] = 2 ^ 31 - 1, 2 ^ 32 - 1
        end
    end

    call("HSET", key, route, struct.pack(ROW, unpack(row, 1, 14)))

    if not old then
        call("EXPIRE", key, KEPT_DAYS * 86400)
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

        call("EXPIRE", days, (KEPT_DAYS + 1) * 86400)
    end
end

local function record(day, owner, route, sum)
    local key = usage .. day
    local old = call("HGET", key, route)

    if not old and call("HLEN", key) >= ROUTES_A_DAY then
        route = OTHER
        old = call("HGET", key, route)
    end

    write(key, route, old, sum)

    key = key .. ":" .. owner
    old = call("HGET", key, route)

    if not old then
        local rows = tonumber(call("ZSCORE", usage .. "days", day)) or 0

        if rows < ROWS_A_DAY then
            count_row(day)

        elseif call("EXISTS", key) == 1 then
            route = OTHER
            old = call("HGET", key, route)

        else
            return
        end
    end

    write(key, route, old, sum)
end

function ledger.flush()
    local all = sums
    sums = {}

    for _, name in ipairs(all) do
        local day, owner, route = parse(">sI4c0I4c0", name)
        batch.try(record, day, owner, route, all[name])
    end
end

function ledger.charge(fields, position, row)
    local account, at = parse(">I4c0", fields, position)
    local repeated = batch.repeated()

    -- A repeat still releases the hold, which a repeated reserve has renewed.
    if account ~= "" then
        local id, timeout, amount
        id, timeout, amount, at = parse(">I4c0I6c8", fields, at)

        batch.part("budget").settle(
            account, id, repeated and "\0\0\0\0\0\0\0\0" or amount, timeout)
    end

    if row ~= "" and not repeated then
        local name = fields:sub(at)

        if sums[name] then
            add(sums[name], row)
        else
            sums[#sums + 1], sums[name] = name, { parse(ROW, row) }
        end
    end

    return "\0"
end

function ledger.usage(fields, position)
    local from, to, owner = parse(">I6I6I4c0", fields, position)
    local reply, days = { "\0\0" }, {}

    ledger.flush()

    for _, day in ipairs(call("ZRANGE", usage .. "days", "0", "-1")) do
        if tonumber(day) >= from and tonumber(day) <= to then
            days[#days + 1] = tonumber(day)
        end
    end

    -- A reply that is cut keeps the latest days.
    table.sort(days)

    for d = #days, 1, -1 do
        local day = struct.pack(">I6", days[d])
        local rows = call("HGETALL",
                          usage .. days[d] .. (owner ~= "" and ":" or "") .. owner)

        batch.work = batch.work + 3 + #rows

        for i = 1, #rows, 2 do
            if #reply > ROWS_A_REPLY then
                reply[1] = "\0\1"
                return reply
            end

            reply[#reply + 1] = day .. rows[i] .. rows[i + 1]
        end
    end

    return reply
end

return ledger
