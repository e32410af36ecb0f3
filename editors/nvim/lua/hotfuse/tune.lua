-- Lists what is worth tuning in the source, and applies the fixes that the user ticks.
local checklist = require("hotfuse.checklist")
local server = require("hotfuse.server")
local given = server.given

local M = {}

--- Where the finding is, what its fix does, and what verifying the fix showed.
local function facts(finding)
  local parts = { given(finding.place) }
  local fix = given(finding.fix)
  table.insert(parts, fix and ("%s (%s)"):format(fix.title, fix.applicability) or "advice")
  if given(finding.verdict) then
    table.insert(parts, ("[%s]"):format(finding.verdict))
  end
  if given(finding.shapes) then
    table.insert(parts, "(o writes a report for the operator's owner)")
  end
  return table.concat(parts, "  ")
end

local function to_item(finding)
  local cost = given(finding.cost)
  local fix = given(finding.fix)
  local sentences = vim.list_extend({ (given(finding.evidence) or finding.rule) .. "." }, finding.notes)
  local item = {
    finding = finding,
    title = finding.title,
    figure = cost and ("%s  %s  "):format(cost.percent, cost.time) or "",
    facts = facts(finding),
    more = { table.concat(sentences, " ") },
  }
  if fix then
    vim.list_extend(item.more, vim.split(fix.diff, "\n", { trimempty = true }))
  end
  if fix and fix.canApply then
    item.is_ticked = false
  end
  return item
end

--- Where a step's time goes, and what to do first.
local function header(overview)
  local lines = { "", overview.headline }
  for _, part in ipairs(overview.account) do
    table.insert(lines, ("  %6s  %s, %s"):format(part.percent, part.name, part.time))
  end
  vim.list_extend(lines, overview.phases)
  if #overview.first > 0 then
    vim.list_extend(lines, { "", "Do first" })
  end
  for number, action in ipairs(overview.first) do
    local place = given(action.place) and (" (%s)"):format(action.place) or ""
    table.insert(lines, ("  %d. %s. %s%s"):format(number, action.problem, action.remedy, place))
  end
  return lines
end

local function footer(checks)
  local fine = {}
  local unchecked = {}
  for _, other in ipairs(checks.others) do
    table.insert(given(other.whyUnchecked) and unchecked or fine, other.rule)
  end
  local lines = { given(checks.folded) }
  checklist.add_names(lines, "Fine", fine)
  checklist.add_names(lines, "Not checked", unchecked)
  return lines
end

local function file_names(applied)
  local names = vim.tbl_map(function(file)
    return file.name
  end, applied.files)
  return table.concat(names, ", ")
end

local function undo(client)
  server.send(client, "undoTicked", {}, function(undone)
    server.read_changed_files()
    server.tell("took the fixes back from " .. file_names(undone))
  end)
end

local function apply(uri, ticked)
  local ids = vim.tbl_map(function(item)
    return item.finding.fix.id
  end, ticked)
  -- The server writes to disk, so unsaved edits must be saved first.
  vim.cmd("silent! wall")
  server.run("applyTicked", { uri = uri, ids = ids }, function(applied, client)
    server.read_changed_files()
    require("hotfuse").undo = function()
      undo(client)
    end
    local message = ("fixes applied: %d, in %s."):format(#applied.made, file_names(applied))
    if #applied.overlapping > 0 then
      message = message .. (" %d overlapped, and were left."):format(#applied.overlapping)
    end
    server.tell(message .. " :Hotfuse record shows what they gained; :Hotfuse undo takes them back.")
    for _, warning in ipairs(applied.warnings) do
      server.tell(warning, vim.log.levels.WARN)
    end
  end)
end

local function go_to(item, client)
  if given(item.finding.location) then
    vim.cmd.wincmd("p")
    vim.lsp.util.show_document(item.finding.location, client.offset_encoding, { focus = true })
  end
end

local function verify(item)
  local location = given(item.finding.location)
  if location then
    local line = location.range.start.line + 1
    server.run("verify", { uri = location.uri, rule = item.finding.rule, line = line })
  end
end

local function show_rule(item)
  vim.cmd.wincmd("p")
  server.run("showRule", { rule = item.finding.rule })
end

local function write_shapes(item)
  if given(item.finding.shapes) then
    server.run("writeShapes", item.finding.shapes)
  end
end

function M.open()
  local uri = vim.uri_from_bufnr(0)
  server.run("tune", {}, function(checks, client)
    local list = {
      title = ("Worth tuning: %d"):format(#checks.items),
      keys = "<CR> go there   v verify   r rule   a apply",
      header = given(checks.overview) and header(checks.overview),
      items = vim.tbl_map(to_item, checks.items),
      footer = footer(checks),
    }
    local actions = {
      o = write_shapes,
      r = show_rule,
      v = verify,
      ["<CR>"] = function(item)
        go_to(item, client)
      end,
    }
    checklist.open(list, function(ticked)
      apply(uri, ticked)
    end, actions)
  end)
end

return M
