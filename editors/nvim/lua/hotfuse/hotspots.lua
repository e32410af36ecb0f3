-- Puts the hotspots in the quickfix list, and moves among them.
local server = require("hotfuse.server")

local M = { lists = { "expressions", "functions", "libraries", "modules", "operators" } }

--- Where the last jump went. Several expressions may start at the cursor, so the cursor alone does
--- not tell which of them the user is on.
local last_jump

local function quickfix_item(row, indentation, encoding)
  local location = server.given(row.location)
  local item = location and vim.lsp.util.locations_to_items({ location }, encoding)[1] or {}
  item.text = ("%5s %9s  %s%s"):format(row.ranking.percent, row.ranking.time, indentation, row.name)
  for _, advice in ipairs(row.advice) do
    item.text = ("%s  [%s]"):format(item.text, advice.rule)
  end
  -- The end of the range would only clutter the list.
  item.end_lnum = nil
  item.end_col = nil
  return item
end

function M.list(name)
  name = name or "expressions"
  server.run("hotspots", {}, function(hotspots, client)
    if not hotspots then
      server.tell("no profile is loaded; see :help hotfuse-profile", vim.log.levels.WARN)
      return
    elseif not hotspots[name] then
      server.tell("the lists are " .. table.concat(M.lists, ", "), vim.log.levels.ERROR)
      return
    end
    if server.given(hotspots.remark) then
      server.tell(hotspots.remark)
    end
    local items = {}
    local function add(rows, indentation)
      for _, row in ipairs(rows) do
        table.insert(items, quickfix_item(row, indentation, client.offset_encoding))
        if name == "modules" then
          add(row.children, indentation .. "  ")
        end
      end
    end
    add(hotspots[name], "")
    vim.fn.setqflist({}, " ", { title = "hotfuse: " .. name, items = items })
    vim.cmd("botright copen")
  end)
end

local function jump(step)
  local client = server.client(0)
  local cursor = vim.lsp.util.make_position_params(0, client and client.offset_encoding or "utf-8")
  local range = { start = cursor.position, ["end"] = cursor.position }
  local is_same_file = last_jump and last_jump.uri == cursor.textDocument.uri
  if is_same_file and vim.deep_equal(last_jump.range.start, cursor.position) then
    range = last_jump.range
  end
  server.run("goToHotspot", { range = range, step = step }, function(location)
    last_jump = location
  end)
end

function M.next()
  jump(1)
end

function M.previous()
  jump(-1)
end

return M
